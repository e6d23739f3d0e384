//! An axum service whose copies share one cache, and fetch each product once.
//!
//! Start two with `cargo run -- /tmp/shop`, and ask both for `/products/42`. The source is you: a
//! load prints its key, and takes the next line that you type as the product.

mod adapter;

use std::sync::Arc;

use anyhow::Context;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use hostcache::{Access, Cache, Directory};
use tokio::sync::{Mutex, mpsc};

#[derive(Clone)]
struct Shop {
    products: Cache<String>,
    typed_lines: Arc<Mutex<mpsc::Receiver<String>>>,
}

impl Shop {
    async fn ask_source(&self, id: &str) -> anyhow::Result<String> {
        println!("loading {id:?}");
        self.typed_lines.lock().await.recv().await.context("the source has closed")
    }
}

async fn product(
    State(shop): State<Shop>,
    Path(id): Path<String>,
) -> Result<String, (StatusCode, String)> {
    let product = adapter::get_or_load(&shop.products, &id, shop.ask_source(&id)).await;
    product.map_err(|error| (StatusCode::BAD_GATEWAY, error.to_string()))
}

fn main() -> anyhow::Result<()> {
    // The adapter's blocking calls never wait for a loader, so a few threads serve them all.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(4).max_blocking_threads(8).enable_all().build()?.block_on(serve())
}

async fn serve() -> anyhow::Result<()> {
    let path = std::env::args_os().nth(1).context("usage: hostcache-async-service DIRECTORY")?;
    let directory = Directory::open(path, Access::Owner)?;
    let products = Cache::builder("products").directory(&directory).build()?;

    let (sender, typed_lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).try_for_each(|it| sender.blocking_send(it))
    });

    let shop = Shop { products, typed_lines: Arc::new(Mutex::new(typed_lines)) };
    let routes = axum::Router::new().route("/products/{id}", get(product)).with_state(shop);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, routes).await?)
}
