//! Messages: four bytes of length, then a value in postcard's encoding.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::PeerError;

/// Room for a snapshot of the largest metadata that a cluster may hold.
pub const MAX_MESSAGE_BYTES: usize = 512 << 20;

/// A declared length reserves no more than this before its bytes arrive.
const FIRST_BYTES: usize = 4096;

pub async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> Result<(), PeerError> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(|_| PeerError::Malformed)?;
    let bytes = check(frame.len() - 4, MAX_MESSAGE_BYTES)?;
    frame[..4].copy_from_slice(&(bytes as u32).to_be_bytes());
    stream.write_all(&frame).await?;
    Ok(stream.flush().await?)
}

/// Reads exactly one message. Dropping the future leaves the stream in the middle of it.
pub async fn receive<T: DeserializeOwned>(
    stream: &mut (impl AsyncRead + Unpin),
    limit: usize,
) -> Result<T, PeerError> {
    let bytes = check(stream.read_u32().await? as usize, limit)?;
    let mut frame = Vec::with_capacity(bytes.min(FIRST_BYTES));
    if stream.take(bytes as u64).read_to_end(&mut frame).await? < bytes {
        return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
    }
    postcard::from_bytes(&frame).map_err(|_| PeerError::Malformed)
}

fn check(bytes: usize, limit: usize) -> Result<usize, PeerError> {
    if bytes <= limit { Ok(bytes) } else { Err(PeerError::TooLarge { bytes, limit }) }
}
