//! The routes. Each file has those of one tag, and `spec` completes their descriptions.

mod arrays;
mod matrices;
mod runs;
mod server;
mod sessions;
mod solve;
mod splines;
mod vectors;

use super::front::front;
use super::problem::panicked;
use super::service::Service;
use crate::error;
use axum::Router;
use axum::http::{HeaderName, HeaderValue, header};
use axum::response::IntoResponse;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::request_id::{MakeRequestUuid, PropagateRequestIdLayer, SetRequestIdLayer};
use tower_http::set_header::SetResponseHeaderLayer;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_swagger_ui::{Config, SwaggerUi};

pub type Routes = OpenApiRouter<&'static Service>;

/// A file's bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub struct Binary(());

pub fn described() -> Routes {
    Routes::new()
        .merge(server::routes())
        .merge(sessions::routes())
        .merge(arrays::routes())
        .merge(vectors::routes())
        .merge(matrices::routes())
        .merge(splines::routes())
        .merge(solve::routes())
        .merge(runs::routes())
}

pub fn router(service: &'static Service) -> Router {
    let config = Config::from("/openapi.json").validator_url("none");
    let nosniff = HeaderValue::from_static("nosniff");
    let replica = HeaderValue::from_str(&service.replica).expect("a replica's name is ASCII");
    Router::from(described())
        .merge(super::page::routes())
        .merge(SwaggerUi::new("/docs").config(config))
        .route("/openapi.json", axum::routing::get(server::spec))
        .route("/metrics", axum::routing::get(server::scrape))
        .fallback(async || error!(NoRoute, "there is no such route: /docs lists them"))
        .method_not_allowed_fallback(async || {
            error!(
                MethodNotAllowed,
                "this route has no such method: /docs lists them"
            )
        })
        .layer((
            SetRequestIdLayer::x_request_id(MakeRequestUuid),
            PropagateRequestIdLayer::x_request_id(),
            SetResponseHeaderLayer::overriding(header::X_CONTENT_TYPE_OPTIONS, nosniff),
            SetResponseHeaderLayer::overriding(
                HeaderName::from_static("residuum-replica"),
                replica,
            ),
            axum::middleware::from_fn_with_state(service, front),
            CatchPanicLayer::custom(|_| panicked().into_response()),
        ))
        .with_state(service)
}
