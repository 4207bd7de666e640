//! `postgres-sink`: rows and their partition's position, in one transaction.
//!
//! Opening a partition raises its epoch in the database, and a write moves the position only from
//! the epoch and offset that its writer knows. So a deposed or repeated write stores nothing.

mod database;
mod table;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use millrace_wire::Offset;
use serde::Deserialize;
use tokio_postgres::{Client, Error};

use self::database::{Credentials, Database};
use self::table::{Insert, Table, TableName, UnknownFields};
use crate::{Config, Context, Failure, Message, Partition, Plan, Sink, WriteError, Writer};

/// A frozen node must not keep the position's row locked from its successor.
const GUARD: &str = "SET LOCAL idle_in_transaction_session_timeout = '10s'";
const POSITION_COLUMNS: &str = "connector text, topic_id text, partition integer, \
    next_offset bigint NOT NULL, epoch bigint NOT NULL, PRIMARY KEY (connector, topic_id, partition)";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    url: String,
    table: String,
    #[serde(default)]
    unknown_fields: UnknownFields,
    #[serde(default)]
    credentials: Credentials,
}

pub(crate) fn check(config: Config) -> Result<Plan, String> {
    let Keys { url, table, unknown_fields, credentials } = config.parse()?;
    let database = Arc::new(Database::new(&config, &url, credentials)?);
    Ok(Plan::Sink(Arc::new(PostgresSink { database, name: table.parse()?, unknown_fields })))
}

struct PostgresSink {
    database: Arc<Database>,
    name: TableName,
    unknown_fields: UnknownFields,
}

impl Sink for PostgresSink {
    fn open<'a>(
        &'a self,
        context: &'a Context,
        partition: &'a Partition,
        cursor: Offset,
    ) -> BoxFuture<'a, Result<(Box<dyn Writer>, Offset), Failure>> {
        Box::pin(async move {
            let connector = format!("{}/{}", context.name(), context.id());
            let mut connection = self.database.connection().await?;
            let taken = self.take_over(&mut connection.client, connector, partition, cursor);
            let writer = database::in_time(taken).await?.map_err(|why| database::failure(&why))?;
            self.database.keep(connection);
            let next = writer.next;
            Ok((Box::new(writer) as Box<dyn Writer>, next))
        })
    }
}

impl PostgresSink {
    async fn take_over(
        &self,
        client: &mut Client,
        connector: String,
        partition: &Partition,
        cursor: Offset,
    ) -> Result<Inserter, Error> {
        let positions = self.name.positions();
        table::ensure(client, &positions, POSITION_COLUMNS).await?;
        let table = Table::open(client, &self.name, self.unknown_fields).await?;
        let claim = format!(
            "INSERT INTO {positions} AS old (connector, topic_id, partition, next_offset, epoch) \
             VALUES ($1, $2, $3, $4, 1) ON CONFLICT (connector, topic_id, partition) \
             DO UPDATE SET epoch = old.epoch + 1 RETURNING next_offset, epoch"
        );
        let (topic, index) = (partition.id.topic.to_string(), partition.id.index.0);
        let row = client.query_one(&claim, &[&connector, &topic, &index, &cursor.0]).await?;
        Ok(Inserter {
            database: Arc::clone(&self.database),
            table,
            advance: format!(
                "UPDATE {positions} SET next_offset = $6 WHERE connector = $1 AND topic_id = $2 \
                 AND partition = $3 AND epoch = $4 AND next_offset = $5"
            ),
            connector,
            partition: partition.clone(),
            next: Offset(row.try_get(0)?),
            epoch: row.try_get(1)?,
        })
    }
}

struct Inserter {
    database: Arc<Database>,
    table: Table,
    /// The statement that moves the position.
    advance: String,
    connector: String,
    partition: Partition,
    next: Offset,
    epoch: i64,
}

impl Writer for Inserter {
    fn write<'a>(
        &'a mut self,
        messages: &'a [Message],
        end: Offset,
    ) -> BoxFuture<'a, Result<Offset, WriteError>> {
        Box::pin(async move {
            let connection = self.database.connection().await?;
            let seen = database::in_time(self.table.look(&connection.client)).await?;
            self.database.conclude(connection, seen)?;
            let inserts = self.table.inserts(&self.partition, messages)?;
            let mut connection = self.database.connection().await?;
            let stored =
                database::in_time(self.store(&mut connection.client, &inserts, end)).await?;
            if !self.database.conclude(connection, stored)? {
                return Err(Failure::retry("another node has taken the partition over").into());
            }
            self.next = end;
            Ok(end)
        })
    }
}

impl Inserter {
    /// Says whether the partition was still this writer's.
    async fn store(
        &self,
        client: &mut Client,
        inserts: &[Insert],
        end: Offset,
    ) -> Result<bool, Error> {
        let transaction = client.transaction().await?;
        transaction.batch_execute(GUARD).await?;
        let (topic, index) = (self.partition.id.topic.to_string(), self.partition.id.index.0);
        let moved = transaction
            .execute(
                &self.advance,
                &[&self.connector, &topic, &index, &self.epoch, &self.next.0, &end.0],
            )
            .await?;
        if moved != 1 {
            return Ok(false);
        }
        for Insert { statement, rows } in inserts {
            transaction.execute(statement, &[rows]).await?;
        }
        transaction.commit().await.map(|()| true)
    }
}
