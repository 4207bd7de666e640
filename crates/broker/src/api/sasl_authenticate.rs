//! A login takes its own requests (`net::login`). One that gets here comes at the wrong time.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse};

use super::Call;
use super::admin::text;
use crate::Broker;

pub(super) async fn handle(
    _: &Broker,
    _: &Call,
    _: SaslAuthenticateRequest,
) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse::default()
        .with_error_code(ResponseError::IllegalSaslState.code())
        .with_error_message(Some(text("no login is under way on this connection")))
}
