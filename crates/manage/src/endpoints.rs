//! Routes that describe themselves, but only when asked: the descriptions take megabytes.

use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::routing::on;
use utoipa::openapi::OpenApi;
use utoipa_axum::PathItemExt;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

use crate::routes::Api;

type Describe = fn() -> UtoipaMethodRouter<Arc<Api>>;

#[derive(Default)]
pub(crate) struct Endpoints {
    pub router: Router<Arc<Api>>,
    pub descriptions: Vec<Describe>,
}

impl Endpoints {
    pub fn with<P: utoipa::Path, T: 'static>(
        mut self,
        _path: P,
        handler: impl Handler<T, Arc<Api>>,
        describe: Describe,
    ) -> Self {
        for method in P::methods() {
            let route = on(method.to_method_filter(), handler.clone());
            self.router = self.router.route(&P::path(), route);
        }
        self.descriptions.push(describe);
        self
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.descriptions.extend(other.descriptions);
        Self { router: self.router.merge(other.router), ..self }
    }
}

pub(crate) fn document(descriptions: &[Describe]) -> OpenApi {
    descriptions.iter().fold(OpenApiRouter::new(), |all, it| all.routes(it())).into_openapi()
}

/// Takes handlers that have `#[utoipa::path]`, each as `name` or `module::name`.
macro_rules! endpoints {
    (@path $name:ident) => { pastey::paste! { [<__path_ $name>] } };
    (@path $module:ident $name:ident) => { pastey::paste! { $module::[<__path_ $name>] } };
    ($($first:ident $(:: $second:ident)?),+ $(,)?) => {
        $crate::endpoints::Endpoints::default()$(.with(
            $crate::endpoints::endpoints!(@path $first $($second)?),
            $first $(:: $second)?,
            || utoipa_axum::routes!($first $(:: $second)?),
        ))+
    };
}

pub(crate) use endpoints;
