//! Sealing a value to runners. Its name and refs go inside, so that the ciphertext is good for nothing else.

use age::pq::{Identity, Recipient};
use anyhow::{Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use knotless_core::request::Sealed;
use secrecy::{ExposeSecret, SecretSlice};

pub fn seal(name: &str, refs: &[String], value: &SecretSlice<u8>, recipients: &[String]) -> Result<Sealed> {
    let plain = SecretSlice::from([label(name, refs).as_bytes(), value.expose_secret()].concat());
    let to = |text: &String| {
        let recipient: Recipient = text.parse().map_err(|why| anyhow!("a runner's recipient is invalid: {why}"))?;
        Ok((text.clone(), STANDARD.encode(age::encrypt(&recipient, plain.expose_secret())?)))
    };
    Ok(Sealed { refs: refs.to_vec(), boxes: recipients.iter().map(to).collect::<Result<_>>()? })
}

pub(super) fn open(name: &str, sealed: &Sealed, identity: &Identity) -> Result<SecretSlice<u8>, String> {
    let ours = sealed.boxes.get(&identity.to_public().to_string());
    let ours = ours.ok_or("it is not sealed to this runner's key for this repository; set it again")?;
    let plain = STANDARD.decode(ours).ok().and_then(|bytes| age::decrypt(identity, &bytes).ok());
    let plain = SecretSlice::from(plain.ok_or("its ciphertext is damaged; set it again")?);
    let value = plain.expose_secret().strip_prefix(label(name, &sealed.refs).as_bytes());
    let value = value.ok_or("it was sealed under another name, or for other refs")?;
    super::check_value(value)?;
    Ok(value.to_vec().into())
}

fn label(name: &str, refs: &[String]) -> String {
    format!("{}\n", serde_json::json!([name, refs]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sealed() -> (Sealed, Identity) {
        let identity = Identity::generate();
        let value = b"two\nlines".to_vec().into();
        (seal("KEY", &["main".into()], &value, &[identity.to_public().to_string()]).unwrap(), identity)
    }

    #[test]
    fn a_value_comes_back_byte_for_byte() {
        let (sealed, identity) = sealed();
        assert_eq!(open("KEY", &sealed, &identity).unwrap().expose_secret(), b"two\nlines");
    }

    #[test]
    fn a_renamed_one_is_refused() {
        let (sealed, identity) = sealed();
        assert!(open("OTHER", &sealed, &identity).unwrap_err().contains("another name"));
    }

    #[test]
    fn one_with_wider_refs_is_refused() {
        let (sealed, identity) = sealed();
        assert!(
            open("KEY", &Sealed { refs: vec!["*".into()], ..sealed }, &identity).unwrap_err().contains("other refs")
        );
    }

    #[test]
    fn another_key_opens_nothing() {
        assert!(open("KEY", &sealed().0, &Identity::generate()).unwrap_err().contains("not sealed to"));
    }
}
