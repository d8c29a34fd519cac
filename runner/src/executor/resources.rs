//! The operator's words for sizes and placement, checked at startup rather than by the cluster at each run.

use std::str::FromStr;

use knotless_core::units::parse_size;

#[derive(Clone)]
pub struct Size {
    pub cpu: Cpu,
    pub memory: Option<Space>,
    pub disk: Option<Space>,
}

pub fn named_size(text: &str) -> Result<(String, Size), String> {
    const FORM: &str = "expected NAME=CPU,MEMORY[,DISK]";
    let (name, rest) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or(FORM)?;
    let mut parts = rest.split(',').map(str::trim);
    let cpu = parts.next().unwrap_or_default().parse()?;
    let mut space = || parts.next().filter(|part| !part.is_empty()).map(str::parse).transpose();
    let size = Size { cpu, memory: space()?, disk: space()? };
    if parts.next().is_some() { Err(FORM.to_owned()) } else { Ok((name.to_owned(), size)) }
}

#[derive(Clone)]
pub struct Cpu {
    pub millis: u64,
}

impl FromStr for Cpu {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, scale) = text.strip_suffix('m').map_or((text, 1000.0), |number| (number, 1.0));
        let millis =
            number.parse::<f64>().ok().map(|number| number * scale).filter(|millis| (0.0..1e9).contains(millis));
        Ok(Self { millis: millis.ok_or("expected an amount of CPU, such as 250m or 2")?.round() as u64 })
    }
}

/// Of memory or of disk.
#[derive(Clone)]
pub struct Space {
    pub bytes: u64,
    /// As the operator wrote it.
    pub shown: String,
}

impl Space {
    pub fn quantity(&self) -> String {
        let units = [("Gi", 30), ("Mi", 20), ("Ki", 10)];
        let exact = units.into_iter().find(|(_, shift)| self.bytes.trailing_zeros() >= *shift);
        exact.map_or(self.bytes.to_string(), |(unit, shift)| format!("{}{unit}", self.bytes >> shift))
    }
}

impl FromStr for Space {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = parse_size(text).ok().filter(|bytes| *bytes >= 8 << 20);
        Ok(Self { bytes: bytes.ok_or("expected an amount from 8Mi up, such as 512Mi")?, shown: text.to_owned() })
    }
}

#[derive(Clone)]
pub struct Toleration {
    pub key: String,
    pub value: Option<String>,
    pub effect: Option<String>,
}

impl FromStr for Toleration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (taint, effect) = text.split_once(':').map_or((text, None), |(taint, effect)| (taint, Some(effect)));
        if !matches!(effect, None | Some("NoSchedule" | "PreferNoSchedule" | "NoExecute")) {
            return Err("the effect must be NoSchedule, PreferNoSchedule or NoExecute".to_owned());
        }
        let (key, value) = taint.split_once('=').map_or((taint, None), |(key, value)| (key, Some(value)));
        label(&format!("{key}={}", value.unwrap_or_default()))?;
        Ok(Self { key: key.to_owned(), value: value.map(str::to_owned), effect: effect.map(str::to_owned) })
    }
}

pub fn label(text: &str) -> Result<(String, String), String> {
    let plain = |text: &str, extra| text.chars().all(|c| c.is_ascii_alphanumeric() || str::contains(extra, c));
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() && plain(key, "-_./") && plain(value, "-_.") => {
            Ok((key.into(), value.into()))
        }
        _ => Err("expected KEY=VALUE, of letters, digits and -_. (a key may have a prefix/)".to_owned()),
    }
}
