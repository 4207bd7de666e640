//! What the tier asks of an object store. A simulation gives its own.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use millrace_wire::Offset;
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectStore, ObjectStoreExt};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CloudError {
    /// What was asked for may still take effect.
    #[error("{0}")]
    Unavailable(String),
    #[error("the object {0} is missing")]
    Missing(String),
    #[error("the object {0} is damaged, or comes from a newer release")]
    Damaged(String),
    #[error("neither the store nor the log has offset {0}")]
    Gap(Offset),
}

impl CloudError {
    /// Whether the store answered, and has no sound object.
    pub fn is_loss(&self) -> bool {
        matches!(self, Self::Missing(_) | Self::Damaged(_))
    }
}

pub type Pending<'a, T> = BoxFuture<'a, Result<T, CloudError>>;

/// Keys are paths with `/`. Every call ends, if only with an error.
pub trait Store: Send + Sync {
    /// The object appears whole or not at all, and is durable when this succeeds.
    fn put(&self, key: String, parts: Vec<Bytes>) -> Pending<'_, ()>;

    /// Its bytes from `from` up to `to`, or to its end.
    fn get(&self, key: String, from: u64, to: Option<u64>) -> Pending<'_, Bytes>;

    /// The whole keys of all that lies below `folder`.
    fn list(&self, folder: String) -> Pending<'_, Vec<String>>;

    /// One that is not there is no error.
    fn delete(&self, keys: Vec<String>) -> Pending<'_, ()>;
}

impl Store for Arc<dyn ObjectStore> {
    fn put(&self, key: String, parts: Vec<Bytes>) -> Pending<'_, ()> {
        Box::pin(async move {
            ObjectStoreExt::put(&**self, &Path::from(key), parts.into_iter().collect()).await?;
            Ok(())
        })
    }

    fn get(&self, key: String, from: u64, to: Option<u64>) -> Pending<'_, Bytes> {
        let range = match to {
            Some(to) => Some(GetRange::Bounded(from..to)),
            None => (from > 0).then_some(GetRange::Offset(from)),
        };
        Box::pin(async move {
            let options = GetOptions { range, ..GetOptions::default() };
            Ok(self.get_opts(&Path::from(key), options).await?.bytes().await?)
        })
    }

    fn list(&self, folder: String) -> Pending<'_, Vec<String>> {
        let objects = ObjectStore::list(&**self, Some(&Path::from(folder)));
        Box::pin(
            objects
                .map_ok(|it| it.location.to_string())
                .err_into::<CloudError>()
                .try_collect::<Vec<String>>(),
        )
    }

    fn delete(&self, keys: Vec<String>) -> Pending<'_, ()> {
        let paths = keys.into_iter().map(|key| Path::parse(key).map_err(object_store::Error::from));
        let mut outcomes = self.delete_stream(stream::iter(paths).boxed());
        Box::pin(async move {
            while let Some(outcome) = outcomes.next().await {
                match outcome.map_err(CloudError::from) {
                    Ok(_) | Err(CloudError::Missing(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        })
    }
}

impl From<object_store::Error> for CloudError {
    fn from(error: object_store::Error) -> Self {
        match error {
            // S3 answers 404 for that too, and it says nothing of any object.
            object_store::Error::NotFound { source, .. }
                if source.to_string().contains("NoSuchBucket") =>
            {
                Self::Unavailable("the bucket does not exist".to_owned())
            }
            object_store::Error::NotFound { path, .. } => Self::Missing(path),
            other => Self::Unavailable(other.to_string()),
        }
    }
}
