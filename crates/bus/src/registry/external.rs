//! A registry that speaks Confluent's API.

use super::Registration;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Certificate, Client, ClientBuilder, Method, RequestBuilder, StatusCode};
use schema_registry_converter::async_impl::schema_registry::{
    SrSettings, get_all_subjects, get_schema_by_id, post_schema,
};
use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::{SchemaType, SuppliedSchema};
use serde_json::Value as Json;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use strait_runtime::{Code, Error, Login, Result, Secret};
use tokio::sync::Mutex;

const PATIENCE: Duration = Duration::from_secs(6);

pub struct External {
    login: Login,
    address: String,
    settings: SrSettings,
    /// For the one call that the registry client lacks.
    http: Client,
    registered: Mutex<HashMap<Registration, u32>>,
}

fn http_client(login: &Login) -> Result<ClientBuilder> {
    let builder = Client::builder().timeout(PATIENCE);
    let Some(path) = login.option(&["ca"]) else { return Ok(builder) };
    let pem = std::fs::read(path).map_err(|error| error.to_string());
    let certificates = pem.and_then(|pem| Certificate::from_pem_bundle(&pem).map_err(|error| error.to_string()));
    let unusable = |why| Error::new(Code::Parameters, format!("cannot use the registry's CA file {path}: {why}"));
    Ok(builder.tls_certs_merge(certificates.map_err(unusable)?))
}

impl External {
    pub fn new(login: &Login) -> Result<Self> {
        let mut builder = SrSettings::new_builder(login.address());
        builder.set_timeout(PATIENCE);
        if let Some(token) = login.option(&["token"]) {
            builder.set_token_authorization(token);
        } else if let Some(user) = &login.user {
            builder.set_basic_authorization(user, login.password.as_ref().map(Secret::expose));
        }
        Ok(Self {
            login: login.clone(),
            address: login.address(),
            settings: builder.build_with(http_client(login)?).map_err(Error::internal)?,
            http: http_client(login)?.build().map_err(Error::internal)?,
            registered: Mutex::default(),
        })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    fn error(&self, doing: &str, error: &SRCError) -> Error {
        let mut cause: &dyn std::error::Error = error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        let detail = if std::error::Error::source(error).is_some() {
            cause.to_string()
        } else {
            error.cause.clone().unwrap_or_default()
        };
        let message = format!("the registry at {}: {doing}: {}: {detail}", self.address, error.error);
        match status_of(error) {
            Some(404) if !is_registrys_own(error) => Error::new(Code::Unavailable, message)
                .remedy("check that the registry is up behind whatever has answered, and its URL"),
            Some(401) => Error::new(Code::Denied, message)
                .remedy("give its login as REGISTRY https://user:password@host, or end the URL with ?token=TOKEN"),
            Some(400..=499) => Error::new(Code::RegistryRefused, message).remedy(
                "make the registry writable for this login, and set the subject's compatibility to NONE; \
                 capture waits, and loses nothing",
            ),
            _ if strait_runtime::tls::is_certificate_refused(error) => {
                Error::new(Code::Tls, message).remedy("name its CA by ending the URL with ?ca=/path/to/ca.pem")
            }
            _ => Error::new(Code::Unavailable, message).remedy("check that the registry is up, and its URL"),
        }
    }

    pub async fn check(&self) -> Result<()> {
        // Any id will do: the answer shows that the registry is there and takes the login.
        match self.schema(1).await {
            Ok(None) => get_all_subjects(&self.settings).await.map(drop).map_err(|error| {
                self.error("cannot list subjects", &error).remedy("give the URL under which /subjects answers")
            }),
            other => other.map(drop),
        }
    }

    pub async fn schema(&self, id: u32) -> Result<Option<Arc<str>>> {
        match get_schema_by_id(id, &self.settings).await {
            Ok(found) => Ok(Some(found.schema.into())),
            Err(error) if status_of(&error) == Some(404) && is_registrys_own(&error) => Ok(None),
            Err(error) => Err(self.error(&format!("cannot fetch schema {id}"), &error)),
        }
    }

    pub async fn register(&self, wanted: &[Registration]) -> Result<Vec<u32>> {
        let mut registered = self.registered.lock().await;
        let mut ids = Vec::new();
        for registration in wanted {
            if !registered.contains_key(registration) {
                registered.insert(registration.clone(), self.register_one(registration).await?);
            }
            ids.push(registered[registration]);
        }
        Ok(ids)
    }

    async fn register_one(&self, (subject, schema): &Registration) -> Result<u32> {
        self.default_to_no_compatibility_rule(subject).await;
        let supplied = SuppliedSchema::new(None, SchemaType::Avro, schema.clone());
        let posted = post_schema(&self.settings, subject.clone(), supplied).await;
        let id = posted.map_err(|error| self.error(&format!("cannot register {subject}"), &error))?.id;
        // A registry may hand out an id without storing the schema, or store it without the table's definition.
        let essence = |text: &str| {
            let json = text.parse::<Json>().unwrap_or_default();
            (json["name"].clone(), json["strait.table"].clone())
        };
        if self.schema(id).await?.is_some_and(|stored| essence(&stored) == essence(schema)) {
            return Ok(id);
        }
        let message =
            format!("the registry at {} gave {subject} the id {id}, but does not return that schema", self.address);
        Err(Error::new(Code::RegistryRefused, message).remedy(
            "make the registry writable, and have it keep schemas' properties; capture waits, and loses nothing",
        ))
    }

    /// A table changes whether or not a registry approves. A rule that someone set on the subject itself stays, and
    /// if this fails, registering reports whatever follows from that.
    async fn default_to_no_compatibility_rule(&self, subject: &str) {
        let Ok(current) = self.config_request(Method::GET, subject).send().await else { return };
        if current.status() == StatusCode::NOT_FOUND {
            let request = self
                .config_request(Method::PUT, subject)
                .header(CONTENT_TYPE, "application/vnd.schemaregistry.v1+json");
            let _ = request.body(r#"{"compatibility":"NONE"}"#).send().await;
        }
    }

    fn config_request(&self, method: Method, subject: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}/config/{subject}", self.address));
        match (self.login.option(&["token"]), &self.login.user) {
            (Some(token), _) => request.bearer_auth(token),
            (None, Some(user)) => request.basic_auth(user, self.login.password.as_ref().map(Secret::expose)),
            (None, None) => request,
        }
    }
}

/// Whether the answer has a registry's error code, which a proxy's lacks. The client gives that only in its text.
fn is_registrys_own(error: &SRCError) -> bool {
    error.cause.as_ref().is_some_and(|cause| !cause.starts_with("error_code: 0,"))
}

/// The client gives the HTTP status only in its message.
fn status_of(error: &SRCError) -> Option<u16> {
    error.error.split_once("with status ")?.1.get(..3)?.parse().ok()
}
