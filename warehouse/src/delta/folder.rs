//! A folder on a disk, on S3 or on Azure.

use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{Certificate, ClientOptions, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use spoke_proto::{Context, Error, ErrorKind, Result};
use tokio::runtime::Runtime;

use crate::Endpoint;

#[derive(Clone)]
pub struct Folder {
    store: Arc<dyn ObjectStore>,
    path: Path,
    runtime: Arc<Runtime>,
}

/// A file in a folder, or a folder in it.
pub struct Entry {
    pub name: String,
    pub size: u64,
    pub modified_ms: i64,
}

impl Folder {
    /// Sends no request.
    pub fn open(endpoint: &Endpoint) -> Result<Self> {
        let opened = match endpoint.url()?.scheme() {
            "delta+file" => local(endpoint),
            "delta+s3" | "delta+s3a" => in_cloud(endpoint, s3),
            "delta+az" | "delta+abfs" | "delta+abfss" => in_cloud(endpoint, azure),
            _ => Err(Error::settings("`url` names a store that Spoke does not know")
                .hint("Begin it with delta+file:, delta+s3://, delta+az:// or delta+abfss://.")),
        };
        let (store, path) = opened?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self { store, path, runtime: Arc::new(runtime.or_failed("could not start a runtime")?) })
    }

    pub fn child(&self, name: &str) -> Result<Self> {
        Ok(Self { path: self.locate(name)?, ..self.clone() })
    }

    pub fn name(&self) -> &str {
        self.path.filename().unwrap_or_default()
    }

    fn locate(&self, name: &str) -> Result<Path> {
        Path::parse(format!("{}/{name}", self.path)).or_kind(ErrorKind::Settings, "a name is no valid path")
    }

    fn wait<T>(&self, call: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        self.runtime.block_on(call).map_err(error)
    }

    fn find<T>(&self, call: impl Future<Output = object_store::Result<T>>) -> Result<Option<T>> {
        match self.runtime.block_on(call) {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => found.map(Some).map_err(error),
        }
    }

    pub(super) fn get(&self, name: &str) -> Result<Option<Bytes>> {
        let path = self.locate(name)?;
        self.find(async { self.store.get(&path).await?.bytes().await })
    }

    pub(super) fn get_ranges(&self, name: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.find(self.store.get_ranges(&self.locate(name)?, ranges))?.ok_or_else(|| {
            Error::failed(format!("the Delta table \"{}\" has lost its file {name}", self.name()))
                .hint("Restore the file. If Spoke wrote the table, delete its folder, and Spoke refills it.")
        })
    }

    /// False if the file exists. This is what puts commits in order.
    pub(super) fn create(&self, name: &str, bytes: Bytes) -> Result<bool> {
        match self.runtime.block_on(self.store.put_opts(&self.locate(name)?, bytes.into(), PutMode::Create.into())) {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            created => created.map(|_| true).map_err(error),
        }
    }

    pub(super) fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.wait(self.store.put(&self.locate(name)?, bytes.into())).map(drop)
    }

    /// In order of name.
    pub fn list(&self) -> Result<Vec<Entry>> {
        let listed = self.wait(self.store.list_with_delimiter(Some(&self.path)))?;
        let name = |path: &Path| path.filename().unwrap_or_default().to_owned();
        let files = listed.objects.iter().map(|file| Entry {
            name: name(&file.location),
            size: file.size,
            modified_ms: file.last_modified.timestamp_millis(),
        });
        let folders = listed.common_prefixes.iter().map(|path| Entry { name: name(path), size: 0, modified_ms: 0 });
        let mut entries = Vec::from_iter(files.chain(folders));
        entries.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(entries)
    }

    /// One at a time, so that they go in order.
    pub(super) fn delete<'a>(&self, mut names: impl Iterator<Item = &'a str>) -> Result<()> {
        names.try_for_each(|name| self.find(self.store.delete(&self.locate(name)?)).map(drop))
    }
}

type Store = Arc<dyn ObjectStore>;

fn local(endpoint: &Endpoint) -> Result<(Store, Path)> {
    let folder = std::path::absolute(endpoint.file()?).or_kind(ErrorKind::Settings, "`url` names no folder")?;
    let in_parent = || Some(folder.parent()?.canonicalize().ok()?.join(folder.file_name()?));
    let found = folder.canonicalize().ok().or_else(in_parent).filter(|found| !found.is_file()).ok_or_else(|| {
        Error::settings(format!("there is no folder {}", folder.display())).hint("Create it, or correct `url`.")
    })?;
    let path = Path::from_absolute_path(found).or_kind(ErrorKind::Settings, "`url` names no valid folder")?;
    Ok((Arc::new(LocalFileSystem::new().with_fsync(true)), path))
}

fn in_cloud(endpoint: &Endpoint, build: fn(&Endpoint, &str) -> Result<Store>) -> Result<(Store, Path)> {
    let url = endpoint.url()?;
    if url.password().is_some() || url.query().is_some() {
        return Err(
            Error::settings("`url` has credentials or parameters").hint("Give them as `password` and `options`.")
        );
    }
    let path = Path::from_url_path(url.path()).or_kind(ErrorKind::Settings, "`url` has no valid path")?;
    Ok((build(endpoint, &url.as_str()["delta+".len()..])?, path))
}

/// The worker goes on trying, and meanwhile shows the outage.
fn retries() -> RetryConfig {
    RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(60), ..RetryConfig::default() }
}

fn client(endpoint: &Endpoint) -> Result<ClientOptions> {
    let options = ClientOptions::new().with_timeout(Duration::from_secs(300));
    let trust = |options: ClientOptions, der: &Vec<u8>| Ok(options.with_root_certificate(Certificate::from_der(der)?));
    endpoint.certificates(None)?.iter().try_fold(options, trust).map_err(misconfigured)
}

/// Those of the environment that begin with `prefix`, and then those of the settings.
fn options<K: FromStr<Err = object_store::Error>>(endpoint: &Endpoint, prefix: &str) -> Result<Vec<(K, String)>> {
    let inherited = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str().filter(|name| name.starts_with(prefix))?;
        Some(Ok((name.to_ascii_lowercase().parse().ok()?, value.into_string().ok()?)))
    });
    let own = endpoint.settings.options.iter().map(|(key, value)| Ok((key.to_lowercase().parse()?, value.clone())));
    inherited.chain(own).collect::<object_store::Result<_>>().map_err(misconfigured)
}

fn s3(endpoint: &Endpoint, url: &str) -> Result<Store> {
    let mut builder = AmazonS3Builder::new().with_url(url).with_retry(retries()).with_client_options(client(endpoint)?);
    for (key, value) in options::<AmazonS3ConfigKey>(endpoint, "AWS_")? {
        builder = builder.with_config(key, value);
    }
    if let Some(secret) = &endpoint.settings.password {
        builder = builder.with_secret_access_key(secret.expose());
    }
    Ok(Arc::new(builder.build().map_err(misconfigured)?))
}

fn azure(endpoint: &Endpoint, url: &str) -> Result<Store> {
    let builder = MicrosoftAzureBuilder::new().with_url(url).with_retry(retries());
    let mut builder = builder.with_client_options(client(endpoint)?);
    for (key, value) in options::<AzureConfigKey>(endpoint, "AZURE_")? {
        builder = builder.with_config(key, value);
    }
    if let Some(secret) = &endpoint.settings.password {
        let is_application = builder.get_config_value(&AzureConfigKey::ClientId).is_some();
        let key = if is_application { AzureConfigKey::ClientSecret } else { AzureConfigKey::AccessKey };
        builder = builder.with_config(key, secret.expose());
    }
    Ok(Arc::new(builder.build().map_err(misconfigured)?))
}

fn misconfigured(cause: object_store::Error) -> Error {
    Error::settings("the object store's settings are wrong")
        .detail(cause)
        .hint("Check `url`, `password` and `options`.")
}

fn error(cause: object_store::Error) -> Error {
    use object_store::Error::*;
    // A listing's errors, and those of a disk, all have one variant.
    const LASTING: [&str; 8] = [
        "401 Unauthorized",
        "403 Forbidden",
        "NoSuchBucket",
        "ContainerNotFound",
        "incorrectly configured region",
        "builder error",
        "Permission denied",
        "Read-only file system",
    ];
    let said = cause.to_string();
    // A store's refusal may quote the signed request, with its token.
    let said = said.split_once("</Code>").map_or(&*said, |(before, _)| before);
    if matches!(cause, PermissionDenied { .. } | Unauthenticated { .. })
        || LASTING.iter().any(|sign| said.contains(sign))
    {
        return Error::settings("the store of the Delta tables refused").detail(said).hint(
            "Check `url`, the region and the credentials, which must allow listing, reading and, for a target, \
             writing and deleting. An http:// endpoint needs the option allow_http = \"true\".",
        );
    }
    Error::transient("could not reach the store of the Delta tables").detail(said)
}
