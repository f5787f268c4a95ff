//! Passes a response body through compression, throttling (`max_rate`), or both.

use conf::Settings;

use super::{compress::Compressor, throttle::Throttle};
use crate::{
    message::{Method, Piece, Request, Response, Sink, Status, TransferResult},
    runtime::{self, Charge},
};

/// The compressor and the throttle of one response.
pub struct Shaper {
    compressor: Option<Compressor>,
    throttle: Option<Throttle>,
}

/// The sink for the shaped bytes, and the counter of those sent.
pub struct CountingSink<'a, S> {
    pub sink: &'a mut S,
    pub sent: &'a mut u64,
}

impl Shaper {
    /// Whether some response under these settings may need a shaper.
    pub fn is_configured(settings: &Settings) -> bool {
        settings.compress || settings.max_rate.is_some()
    }

    /// Makes a shaper for a response, and changes the head to match. Returns `None` if the body passes unchanged.
    pub fn new(settings: &Settings, request: &Request, response: &mut Response) -> Option<Box<Self>> {
        let compressor = settings.compress.then(|| Compressor::negotiate(request, response)).flatten();
        let throttle = settings
            .max_rate
            .filter(|_| response.status != Status::SWITCHING_PROTOCOLS)
            .map(|rate| Throttle::new(rate, settings.max_rate_after));
        let has_work = request.method != Method::Head && (compressor.is_some() || throttle.is_some());
        has_work.then(|| Box::new(Self { compressor, throttle }))
    }

    pub async fn send(&mut self, mut piece: Piece<'_>, mut out: CountingSink<'_, impl Sink>) -> TransferResult {
        while let Some(compressor) = &mut self.compressor {
            let room = compressor.room();
            match &mut piece {
                Piece::Bytes([]) => return Ok(()),
                Piece::Bytes(bytes) => compressor.input.push(take(bytes, room)),
                Piece::File(extent) if extent.length == 0 => return Ok(()),
                Piece::File(extent) => drop(extent.read(&mut compressor.input, room).await?),
                Piece::Pipe(pipe) if pipe.len() == 0 => return Ok(()),
                Piece::Pipe(pipe) => compressor.input.push(&pipe.take_bytes()?),
            }
            if compressor.room() == 0 {
                self.drain(false, &mut out).await?;
            }
        }
        self.pass(piece, &mut out).await
    }

    /// Compresses and sends the buffered input. With `is_last`, it also ends the compressed stream.
    pub async fn drain(&mut self, is_last: bool, out: &mut CountingSink<'_, impl Sink>) -> TransferResult {
        let Some(compressor) = &mut self.compressor else { return Ok(()) };
        let output = compressor.run(is_last).await?;
        if is_last {
            self.compressor = None;
        }
        let _charge = Charge::new(output.capacity());
        self.pass(Piece::Bytes(&output), out).await
    }

    async fn pass(&mut self, piece: Piece<'_>, out: &mut CountingSink<'_, impl Sink>) -> TransferResult {
        let mut rest = Some(piece).filter(|piece| piece.len() > 0);
        while let Some(mut piece) = rest.take() {
            let most = self.throttle.as_ref().map_or(u64::MAX, Throttle::slice);
            if piece.len() > most {
                let front = match &mut piece {
                    Piece::Bytes(bytes) => Some(Piece::Bytes(take(bytes, most as usize))),
                    Piece::File(extent) => Some(Piece::File(extent.split_front(most))),
                    Piece::Pipe(_) => None,
                };
                rest = front.map(|front| std::mem::replace(&mut piece, front));
            }
            let length = piece.len();
            if let Some(due) =
                self.throttle.as_mut().map(|throttle| throttle.reserve(length)).filter(|&due| due > runtime::now())
            {
                out.sink.flush().await?;
                runtime::sleep_until(due).await;
            }
            out.sink.send(piece).await?;
            *out.sent += length;
        }
        Ok(())
    }
}

/// Splits up to `most` bytes off the front of `bytes`.
fn take<'a>(bytes: &mut &'a [u8], most: usize) -> &'a [u8] {
    let front;
    (front, *bytes) = bytes.split_at(most.min(bytes.len()));
    front
}
