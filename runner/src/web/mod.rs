use std::sync::Arc;
pub async fn bind(_: &Arc<crate::watch::Runner>) -> anyhow::Result<Option<std::future::Pending<()>>> {
    Ok(None)
}
