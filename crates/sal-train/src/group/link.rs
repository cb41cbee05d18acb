//! TCP connections from every rank to rank 0. NCCL needs a way to hand out its id, and it waits
//! for ever for a rank that has died, so these carry small messages and tell of a loss.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// How long ranks wait for each other to start.
const PATIENCE: Duration = Duration::from_secs(600);
const HEARTBEAT: Duration = Duration::from_secs(10);
/// A machine that loses power closes no connection, so this much silence counts as a loss.
const SILENCE: Duration = Duration::from_secs(120);
const GREETING: &[u8; 8] = b"sal-link";
const MAX_MESSAGE: u64 = 1 << 31;
/// Lengths that no message has.
const ALIVE: u64 = u64::MAX;
const GOODBYE: u64 = u64::MAX - 1;

type Writers = Arc<Vec<Mutex<TcpStream>>>;

pub(super) struct Link {
    rank: usize,
    ranks: usize,
    /// Rank 0 has one for each other rank, and they have one for it.
    writers: Writers,
    readers: Mutex<Vec<Receiver<Vec<u8>>>>,
}

impl Link {
    /// Rank 0's end. `on_loss` is called from another thread if any rank ends without leaving.
    pub fn accept(
        listener: TcpListener,
        ranks: usize,
        on_loss: impl Fn() + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (mut streams, deadline) =
            ((1..ranks).map(|_| None).collect::<Vec<_>>(), Instant::now() + PATIENCE);
        listener.set_nonblocking(true)?;
        while streams.iter().any(Option::is_none) {
            let (mut stream, _) = retry(deadline, || listener.accept())?;
            stream.set_nonblocking(false)?;
            stream.set_read_timeout(Some(HEARTBEAT))?;
            // Whatever else finds the port is turned away.
            if let Ok([greeting, rank, size]) = read_words(&mut stream)
                && (greeting, size) == (u64::from_le_bytes(*GREETING), ranks as u64)
                && let Some(place @ None) = streams.get_mut((rank as usize).wrapping_sub(1))
            {
                *place = Some(stream);
            }
        }
        Self::start(0, ranks, streams.into_iter().flatten().collect(), on_loss)
    }

    /// The end of any other rank.
    pub fn connect(
        address: impl ToSocketAddrs,
        rank: usize,
        ranks: usize,
        on_loss: impl Fn() + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let mut stream = retry(Instant::now() + PATIENCE, || TcpStream::connect(&address))?;
        stream.write_all(&[*GREETING, (rank as u64).to_le_bytes(), (ranks as u64).to_le_bytes()].concat())?;
        // Rank 0 is silent until all have come.
        stream.set_read_timeout(Some(PATIENCE))?;
        read_words::<1>(&mut stream)?;
        Self::start(rank, ranks, vec![stream], on_loss)
    }

    fn start(
        rank: usize,
        ranks: usize,
        streams: Vec<TcpStream>,
        on_loss: impl Fn() + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let writers = streams.iter().map(|stream| stream.try_clone().map(Mutex::new));
        let (writers, on_loss): (Writers, _) =
            (Arc::new(writers.collect::<io::Result<_>>()?), Arc::new(on_loss));
        send(&writers, ALIVE, &[])?;
        let mut readers = Vec::new();
        for mut stream in streams {
            stream.set_nodelay(true)?;
            stream.set_read_timeout(Some(SILENCE))?;
            let ((sender, receiver), writers, on_loss) = (channel(), writers.clone(), on_loss.clone());
            readers.push(receiver);
            thread::spawn(move || {
                if receive(&mut stream, |message| drop(sender.send(message))).is_err() {
                    // This one first, in case a writer is stuck on it. The others then pass the loss on.
                    let _ = stream.shutdown(Shutdown::Both);
                    hang_up(&writers);
                    on_loss();
                }
            });
        }
        let beating = Arc::downgrade(&writers);
        thread::spawn(move || {
            while beating.upgrade().is_some_and(|writers| send(&writers, ALIVE, &[]).is_ok()) {
                thread::sleep(HEARTBEAT);
            }
        });
        Ok(Self { rank, ranks, writers, readers: Mutex::new(readers) })
    }

    /// Every rank's bytes, in order of rank.
    pub fn gather(&self, bytes: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let readers = self.readers.lock().unwrap_or_else(PoisonError::into_inner);
        let next = |reader: &Receiver<_>| reader.recv().map_err(|_| io::Error::other("a rank is gone"));
        let post = |message: &[u8]| send(&self.writers, message.len() as u64, message);
        if self.rank > 0 {
            post(bytes)?;
            return (0..self.ranks).map(|_| next(&readers[0])).collect();
        }
        let all: Vec<_> =
            [Ok(bytes.to_vec())].into_iter().chain(readers.iter().map(next)).collect::<io::Result<_>>()?;
        all.iter().try_for_each(|message| post(message)).map(|()| all)
    }

    /// Says goodbye, and waits for the other end to, so that no message is cut off.
    pub fn leave(&self) {
        let _ = send(&self.writers, GOODBYE, &[]);
        self.readers.lock().unwrap_or_else(PoisonError::into_inner).iter().flatten().for_each(drop);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        hang_up(&self.writers);
    }
}

fn hang_up(writers: &Writers) {
    for writer in writers.iter() {
        let _ = writer.lock().unwrap_or_else(PoisonError::into_inner).shutdown(Shutdown::Both);
    }
}

fn send(writers: &Writers, length: u64, message: &[u8]) -> io::Result<()> {
    let frame = [&length.to_le_bytes(), message].concat();
    writers
        .iter()
        .try_for_each(|writer| writer.lock().unwrap_or_else(PoisonError::into_inner).write_all(&frame))
}

/// Delivers messages until the other end says goodbye.
fn receive(stream: &mut TcpStream, mut deliver: impl FnMut(Vec<u8>)) -> io::Result<()> {
    loop {
        match read_words(stream)? {
            [ALIVE] => {}
            [GOODBYE] => return Ok(()),
            [length] => {
                let mut message = Vec::new();
                if Read::take(&mut *stream, length.min(MAX_MESSAGE)).read_to_end(&mut message)? as u64
                    != length
                {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                deliver(message);
            }
        }
    }
}

fn read_words<const N: usize>(stream: &mut TcpStream) -> io::Result<[u64; N]> {
    let mut words = [[0; 8]; N];
    stream.read_exact(words.as_flattened_mut()).map(|()| words.map(u64::from_le_bytes))
}

fn retry<T>(deadline: Instant, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(20)),
            Err(error) => {
                return Err(io::Error::other(format!("not all ranks came in {PATIENCE:?}: {error}")));
            }
            done => return done,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `work` on three ranks, and returns its results and the ranks that were told of a loss.
    fn on_three<T: Send>(work: impl Fn(usize, Link) -> T + Sync) -> (Vec<T>, Vec<usize>) {
        let (listener, (told, losses)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
        let address = listener.local_addr().unwrap();
        let results = thread::scope(|scope| {
            let ranks = [Some(listener), None, None].into_iter().enumerate().map(|(rank, listener)| {
                let (told, work) = (told.clone(), &work);
                let on_loss = move || told.send(rank).unwrap();
                scope.spawn(move || match listener {
                    Some(listener) => work(rank, Link::accept(listener, 3, on_loss).unwrap()),
                    None => work(rank, Link::connect(address, rank, 3, on_loss).unwrap()),
                })
            });
            ranks.collect::<Vec<_>>().into_iter().map(|rank| rank.join().unwrap()).collect()
        });
        drop(told);
        (results, losses.iter().collect())
    }

    #[test]
    fn every_rank_gets_every_message() {
        let (results, losses) = on_three(|rank, link| {
            let all = link.gather(&vec![7; rank]).unwrap();
            link.leave();
            all
        });
        assert!(results.iter().all(|all| *all == [vec![], vec![7], vec![7, 7]]) && losses.is_empty());
    }

    #[test]
    fn the_others_hear_of_a_rank_that_dies() {
        let (failed, losses) = on_three(|rank, link| {
            let _ = link.gather(b"all are here");
            rank == 2 || link.gather(b"").is_err()
        });
        assert!(failed == [true; 3] && losses.contains(&0) && losses.contains(&1), "{failed:?} {losses:?}");
    }
}
