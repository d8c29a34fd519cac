//! What can befall a runner: signals, crashes, and faults of its clocks, token, network and disk.

use std::time::Duration;

use knotless_core::cause::Cause;
use knotless_core::engine::Life;

use super::{Disk, Machine, Room};
use crate::world::{World, tell};

impl World {
    /// What was not saved is lost. Its pushes that are on their way go on.
    pub fn kill(&mut self, runner: &str) {
        let index = self.machine(runner);
        if self.machines[index].process.is_some() {
            self.end_process(index);
            tell!(self, "FAULT: {runner} is killed");
        }
    }

    /// It dies between two of its effects.
    pub fn kill_after(&mut self, runner: &str, effects: usize) {
        self.with_process(runner, |process| process.fuse = Some(effects));
    }

    /// SIGTERM.
    pub fn drain(&mut self, runner: &str) {
        tell!(self, "{runner} is told to drain");
        self.with_process(runner, |process| process.life = Life::Draining);
    }

    /// SIGHUP.
    pub fn hand_over(&mut self, runner: &str) {
        tell!(self, "{runner} is told to hand over");
        let life = if self.flags(runner).sandboxes_last { Life::HandingOver } else { Life::Draining };
        self.with_process(runner, |process| process.life = life);
    }

    /// A second SIGTERM is [`Cause::Interrupted`], and the end of a drain's time [`Cause::DrainTimeout`].
    pub fn cancel_runs(&mut self, runner: &str, cause: Cause) {
        tell!(self, "{runner} is told to cancel its runs");
        self.with_process(runner, |process| process.life = Life::Cancelling(cause));
    }

    /// As by SIGSTOP; or, if `is_suspended`, with its steady clock standing still as well.
    pub fn pause(&mut self, runner: &str, duration: Duration, is_suspended: bool) {
        tell!(self, "FAULT: {runner} is paused for {duration:?}");
        let (index, now) = (self.machine(runner), self.now);
        let machine = &mut self.machines[index];
        if let Some(process) = machine.process.as_mut().filter(|process| process.paused_until <= now) {
            process.paused_until = now + duration;
            if is_suspended {
                process.suspended += duration;
            }
        }
    }

    pub fn skew_clock(&mut self, runner: &str, seconds: i64) {
        tell!(self, "FAULT: the clock of {runner} is {seconds} s ahead");
        self.checker.has_clock_jumped |= seconds != 0;
        self.with_machine(runner, |machine| machine.skew = seconds * 1000);
    }

    pub fn kill_token(&mut self, runner: &str) {
        tell!(self, "FAULT: the token of {runner} dies");
        self.with_machine(runner, |machine| machine.is_token_dead = true);
    }

    /// Without `is_new`, the cluster accepts the same token again.
    pub fn revive_token(&mut self, runner: &str, is_new: bool) {
        tell!(self, "the token of {runner} works");
        self.with_machine(runner, |machine| {
            machine.token += u32::from(is_new && machine.is_token_dead);
            machine.is_token_dead = false;
        });
    }

    pub fn cut_off(&mut self, runner: &str, is_cut_off: bool) {
        tell!(self, "{runner} is cut off from the remote: {is_cut_off}");
        self.with_machine(runner, |machine| machine.is_cut_off = is_cut_off);
    }

    pub fn set_room(&mut self, runner: &str, room: Room) {
        tell!(self, "the room on the disk of {runner} is {room:?}");
        self.with_machine(runner, |machine| machine.disk.room = room);
    }

    /// These refs' new commits do not fit on its disk, and all others do.
    pub fn set_oversized(&mut self, runner: &str, refs: &[&str]) {
        tell!(self, "too large for the disk of {runner}: {refs:?}");
        self.with_machine(runner, |machine| machine.disk.oversized = refs.iter().map(|&name| name.into()).collect());
    }

    pub fn lose_mirror(&mut self, runner: &str) {
        tell!(self, "FAULT: {runner} loses its mirror");
        self.checker.has_lost_mirror = true;
        self.with_machine(runner, |machine| machine.disk.mirror = None);
    }

    /// It is killed first. Its key stays.
    pub fn lose_state(&mut self, runner: &str) {
        self.replace_disk(runner, |_| Some(Disk::default()));
    }

    pub fn back_up(&mut self, runner: &str) {
        tell!(self, "{runner} is backed up");
        self.with_machine(runner, |machine| machine.backup = Some(machine.disk.clone()));
    }

    /// It is killed first.
    pub fn restore_backup(&mut self, runner: &str) {
        self.replace_disk(runner, |machine| machine.backup.clone());
    }

    fn replace_disk(&mut self, runner: &str, other: impl FnOnce(&Machine) -> Option<Disk>) {
        let index = self.machine(runner);
        let Some(disk) = other(&self.machines[index]) else { return };
        self.kill(runner);
        tell!(self, "FAULT: the state folder of {runner} is replaced by an older one");
        let machine = &mut self.machines[index];
        machine.left.values_mut().for_each(|left| left.has_checkpoint = false);
        machine.disk = Disk { room: machine.disk.room, oversized: std::mem::take(&mut machine.disk.oversized), ..disk };
        self.checker.state_lost(index, &self.remote);
    }
}
