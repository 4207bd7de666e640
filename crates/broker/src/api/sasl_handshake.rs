//! A login takes its own requests (`net::login`). One that gets here comes at the wrong time.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslHandshakeRequest, SaslHandshakeResponse};

use super::Call;
use crate::Broker;

pub(super) async fn handle(_: &Broker, _: &Call, _: SaslHandshakeRequest) -> SaslHandshakeResponse {
    SaslHandshakeResponse::default().with_error_code(ResponseError::IllegalSaslState.code())
}
