//! A channel that holds only the newest value, so that delay cannot build up behind a slow stage.

use crossbeam_channel::{Receiver, Select, Sender, TryRecvError, TrySendError, bounded};

pub struct Newest<T> {
    sender: Sender<T>,
    stale: Receiver<T>,
}

pub fn channel<T>() -> (Newest<T>, Receiver<T>) {
    let (sender, receiver) = bounded(1);
    (Newest { sender, stale: receiver.clone() }, receiver)
}

impl<T> Newest<T> {
    /// Never waits: a value that was not taken is dropped.
    pub fn put(&self, mut value: T) {
        while let Err(TrySendError::Full(refused)) = self.sender.try_send(value) {
            let _ = self.stale.try_recv();
            value = refused;
        }
    }
}

/// Takes from several channels in turn, so that a fast one cannot starve the others.
pub struct InTurn<T, Tag>(pub std::collections::VecDeque<(Receiver<T>, Tag)>);

impl<T, Tag> InTurn<T, Tag> {
    /// Waits for a value; `None` once every sender is gone.
    pub fn take(&mut self) -> Option<(T, &mut Tag)> {
        while !self.0.is_empty() {
            let mut select = Select::new();
            self.0.iter().for_each(|(receiver, _)| _ = select.recv(receiver));
            select.ready();
            for _ in 0..self.0.len() {
                let channel = self.0.pop_front()?;
                match channel.0.try_recv() {
                    Ok(value) => {
                        self.0.push_back(channel);
                        return Some((value, &mut self.0.back_mut()?.1));
                    }
                    Err(TryRecvError::Empty) => self.0.push_back(channel),
                    Err(TryRecvError::Disconnected) => {}
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flooding_sender_gets_only_its_turn_and_only_its_newest_value() {
        let ((flood, first), (trickle, second)) = (channel(), channel());
        let mut turns = InTurn([(first, "flood"), (second, "trickle")].into());
        let mut take = || turns.take().map(|(value, tag)| (value, *tag));
        (0..5).for_each(|value| flood.put(value));
        trickle.put(100);
        assert_eq!(take(), Some((4, "flood")));
        flood.put(5);
        assert_eq!(take(), Some((100, "trickle")));
        drop((flood, trickle));
        assert_eq!([take(), take()], [Some((5, "flood")), None]);
    }
}
