//! From the settings of a Java producer to a `kafka://` login, whose options are librdkafka's.

use super::properties::{Properties, Property};
use crate::text::invalid;
use std::path::Path;
use strait_runtime::{Findings, Login, Result, Secret};

/// The topics of handlers' checkpoints begin with it.
const PREFIX: &str = "_strait";

/// They say how records travel, which Strait decides itself, and not what a consumer gets.
const WITHOUT_BEARING: [&str; 17] = [
    "acks",
    "batch.",
    "block.on.",
    "buffer.",
    "connections.",
    "delivery.",
    "enable.",
    "linger.",
    "max.",
    "metadata.",
    "receive.",
    "reconnect.",
    "request.",
    "retr",
    "send.",
    "timeout.",
    "transaction",
];
const AS_THEY_ARE: [&str; 3] = ["client.id", "compression.type", "security.protocol"];

/// The value of `name="value"` in a JAAS line.
fn jaas_option(line: &str, name: &str) -> Option<String> {
    let words = shlex::split(line.trim_end_matches([';', ' ']))?;
    let is_named = |word: &String| word.split('=').next() == Some(name);
    // Blanks may stand on either side of the `=`.
    let mut option = String::new();
    for word in words.iter().skip_while(|word| !is_named(word)) {
        option += word;
        if option.len() > name.len() + 1 {
            break;
        }
    }
    Some(option.strip_prefix(name)?.strip_prefix('=')?.to_owned())
}

struct Translation<'a> {
    home: &'a Path,
    options: Vec<(String, Secret)>,
}

impl Translation<'_> {
    fn set(&mut self, name: &str, value: impl Into<String>) {
        self.options.push((name.into(), Secret::new(value)));
    }

    fn set_path(&mut self, name: &str, property: &Property) {
        self.set(name, self.home.join(&property.value).to_string_lossy());
    }

    fn stores(&mut self, properties: &mut Properties) -> Result<()> {
        let mut is_of_type = |store, name| properties.take(&format!("ssl.{store}.type")).is_some_and(|ty| ty.is(name));
        let is_pem = is_of_type("truststore", "PEM");
        let is_pkcs12 = is_of_type("keystore", "PKCS12");
        properties.take("ssl.truststore.password");
        match properties.take("ssl.truststore.location") {
            Some(store) if is_pem => self.set_path("ssl.ca.location", &store),
            Some(store) => {
                return Err(store.error("is in a format that only Java reads").remedy(
                    "export it with `keytool -list -rfc -keystore FILE > ca.pem`, name that file here, and add \
                     ssl.truststore.type=PEM",
                ));
            }
            None => {}
        }
        match properties.take("ssl.keystore.location") {
            Some(store) if is_pkcs12 => self.set_path("ssl.keystore.location", &store),
            Some(store) => {
                return Err(store.error("is not said to be in PKCS #12").remedy(
                    "convert it with `keytool -importkeystore -deststoretype PKCS12`, and add ssl.keystore.type=PKCS12",
                ));
            }
            None => {}
        }
        Ok(())
    }

    fn take(&mut self, property: &Property, findings: &mut Findings) -> Result<()> {
        let Property { key, value, .. } = property;
        match &**key {
            "key.serializer" | "value.serializer" if value.ends_with(".ByteArraySerializer") => {}
            "key.serializer" | "value.serializer" | "partitioner.class" | "interceptor.classes" => {
                return Err(property.error("names Java code, which Strait cannot run").remedy("remove it"));
            }
            "partitioner.ignore.keys" if property.flag()? => {
                return Err(property.error("is not supported").remedy("remove it, and the keyMappingTemplate"));
            }
            "sasl.jaas.config" => {
                let login = jaas_option(value, "username").zip(jaas_option(value, "password"));
                let other = || property.error("has no username and password").remedy("log in by PLAIN, SCRAM or TLS");
                let (user, password) = login.ok_or_else(other)?;
                self.set("sasl.username", user);
                self.set("sasl.password", password);
            }
            "ssl.endpoint.identification.algorithm" => self.set(key, if value.is_empty() { "none" } else { "https" }),
            "ssl.protocol" | "ssl.enabled.protocols" => findings.warn(property.note("has no effect: OpenSSL chooses")),
            _ if AS_THEY_ARE.contains(&&**key) || key.starts_with("ssl.") || key.starts_with("sasl.") => {
                self.set(key, value);
            }
            _ if WITHOUT_BEARING.iter().any(|start| key.starts_with(start)) => {}
            _ => findings.warn(property.note("is no setting that Strait knows, and has no effect")),
        }
        Ok(())
    }
}

pub fn login(path: &Path, home: &Path, findings: &mut Findings) -> Result<Login> {
    let mut properties = Properties::read(path)?;
    let missing = || invalid(format!("{} has no bootstrap.servers", path.display())).remedy("add HOST:PORT as that");
    let servers = properties.take("bootstrap.servers").ok_or_else(missing)?;
    let brokers = servers.value.split(',').map(|broker| broker.rsplit("://").next().unwrap_or_default().trim());
    let brokers: Vec<_> = brokers.filter(|broker| !broker.is_empty()).collect();
    let is_address = |broker: &&str| broker.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:[]".contains(c));
    let first = brokers.first().filter(|_| brokers.iter().all(is_address));
    let login = first.and_then(|first| Login::parse(&format!("kafka://{first}/{PREFIX}")).ok());
    let login = login.ok_or_else(|| servers.error("is malformed").remedy("write HOST:PORT, with commas between"))?;
    let mut translation = Translation { home, options: Vec::new() };
    if brokers.len() > 1 {
        translation.set("bootstrap.servers", brokers[1..].join(","));
    }
    findings.keep(translation.stores(&mut properties));
    for property in properties.rest() {
        let taken = translation.take(&property, findings);
        findings.keep(taken);
    }
    Ok(Login { options: translation.options, ..login })
}
