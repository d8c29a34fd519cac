//! What a request to cancel a check calls for.

use super::context::Context;
use crate::board::Board;
use crate::check::CheckId;
use crate::ledger::Asker;

/// Tells whether it is dealt with. The check may be on its way to the board.
pub fn apply(cx: &mut Context, board: &mut Board, id: &CheckId, asker: &Asker) -> bool {
    let Some(work) = board.find_mut(id) else { return false };
    match asker {
        Asker::Pusher(why) if !work.check.unguarded => {
            // Whoever runs it knows best whether it has secrets.
            if work.is_started() || work.is_waiting() {
                cx.warn(&format!("ignored the request to cancel {id}, which only a maintainer may: {why}"));
            }
        }
        _ => work.call_off(),
    }
    true
}
