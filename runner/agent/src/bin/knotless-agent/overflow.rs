//! Events that the outbox has no room for. They stay in memory, since no file in the sandbox may hold a secret.

use std::collections::VecDeque;

use knotless_agent::protocol::Event;
use knotless_agent::wire::CHUNK;

/// It counts against the sandbox's memory limit.
const MAX_OUTPUT: usize = 8 << 20;

/// Past its bound it drops the oldest output, and says where. Every other event is kept.
#[derive(Default)]
pub struct Overflow {
    events: VecDeque<Event>,
    output: usize,
}

impl Overflow {
    pub fn push(&mut self, event: Event) {
        if let Event::Output(bytes) = &event {
            self.output += bytes.len();
        }
        match (self.events.back_mut(), event) {
            // Otherwise a step that prints byte by byte would take many times the bound.
            (Some(Event::Output(last)), Event::Output(bytes)) if last.len() + bytes.len() <= CHUNK => {
                last.extend(bytes)
            }
            (_, event) => self.events.push_back(event),
        }
        while self.output > MAX_OUTPUT {
            self.drop_oldest_output();
        }
    }

    pub fn pop(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        if let Event::Output(bytes) = &event {
            self.output -= bytes.len();
        }
        Some(event)
    }

    fn drop_oldest_output(&mut self) {
        let size = |(index, event): (usize, &Event)| match event {
            Event::Output(bytes) => Some((index, bytes.len())),
            _ => None,
        };
        let (index, size) = self.events.iter().enumerate().find_map(size).expect("there is output over the bound");
        self.output -= size;
        match index.checked_sub(1).map(|before| &mut self.events[before]) {
            Some(Event::Dropped(bytes)) => {
                *bytes += size as u64;
                self.events.remove(index);
            }
            _ => self.events[index] = Event::Dropped(size as u64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_output_and_every_other_event_are_kept_in_order() {
        let chunks = MAX_OUTPUT / CHUNK;
        let mut overflow = Overflow::default();
        for step in 0..2 {
            overflow.push(Event::Started(step));
            (0..chunks + 3).for_each(|number| overflow.push(Event::Output(vec![number as u8; CHUNK])));
        }

        let events: Vec<_> = std::iter::from_fn(|| overflow.pop()).collect();

        let dropped = |chunks: usize| Event::Dropped((chunks * CHUNK) as u64);
        assert_eq!(events[..4], [Event::Started(0), dropped(chunks + 3), Event::Started(1), dropped(3)]);
        assert!(events[4..].iter().zip(3..).all(|(event, number)| *event == Event::Output(vec![number; CHUNK])));
        assert_eq!(events.len(), 4 + chunks);
    }

    #[test]
    fn small_pieces_of_output_are_joined() {
        let mut overflow = Overflow::default();

        (0..1000).for_each(|_| overflow.push(Event::Output(vec![b'x'])));

        assert_eq!((overflow.pop(), overflow.pop()), (Some(Event::Output(vec![b'x'; 1000])), None));
    }
}
