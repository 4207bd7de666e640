//! Reads certificates and keys. The content tells the format, since most files named `.jks` are PKCS12.

use std::fs::File;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use millrace_settings::{Material, TlsSettings};
use p12_keystore::Pkcs12Archive;
use p12_keystore::error::Error as Pkcs12Error;
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::parse_x509_certificate;

use crate::TlsError;

/// Ten times a bundle of all public authorities.
const MAX_FILE_BYTES: u64 = 4 << 20;
const JKS_MAGIC: [[u8; 4]; 2] = [[0xfe, 0xed, 0xfe, 0xed], [0xce; 4]];
const DER_SEQUENCE: u8 = 0x30;

/// All that the settings point to, read at one time.
#[derive(PartialEq, Eq)]
pub(crate) struct Files {
    keystore: Vec<Source>,
    keystore_password: Option<Source>,
    key_password: Option<Source>,
    truststore: Option<Source>,
    truststore_password: Option<Source>,
}

#[derive(PartialEq, Eq)]
struct Source {
    /// A path, or the key of a setting.
    name: String,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Store {
    pub certificates: Vec<CertificateDer<'static>>,
    pub keys: Vec<PrivateKeyDer<'static>>,
}

impl Files {
    pub fn read(settings: &TlsSettings) -> Result<Self, TlsError> {
        let read = |material: &Option<Material>| material.as_ref().map(Source::read).transpose();
        Ok(Self {
            keystore: settings.keystore.iter().map(Source::read).collect::<Result<_, _>>()?,
            keystore_password: read(&settings.keystore_password)?,
            key_password: read(&settings.key_password)?,
            truststore: read(&settings.truststore)?,
            truststore_password: read(&settings.truststore_password)?,
        })
    }

    /// `None` if the settings name none.
    pub fn keystore(&self) -> Result<Option<Store>, TlsError> {
        let (of_store, of_key) = (self.keystore_password.as_ref(), self.key_password.as_ref());
        let passwords = [of_store.or(of_key), of_key.or(of_store)].map(password);
        let mut store = Store::default();
        for source in &self.keystore {
            store.add(source, &passwords[0], Some(&passwords[1]))?;
        }
        let (Some(first), Some(last)) = (self.keystore.first(), self.keystore.last()) else {
            return Ok(None);
        };
        if store.keys.is_empty() {
            return Err(TlsError(format!("{} holds no private key", first.name)));
        }
        if store.certificates.is_empty() {
            return Err(TlsError(format!("{} holds no certificate", last.name)));
        }
        Ok(Some(store))
    }

    /// `None` if the settings name none.
    pub fn truststore(&self) -> Result<Option<Vec<CertificateDer<'static>>>, TlsError> {
        let Some(source) = &self.truststore else { return Ok(None) };
        let mut store = Store::default();
        store.add(source, &password(self.truststore_password.as_ref()), None)?;
        if store.certificates.is_empty() {
            return Err(TlsError(format!("{} holds no certificate", source.name)));
        }
        Ok(Some(store.certificates))
    }
}

fn password(source: Option<&Source>) -> String {
    source.map(|source| source.text().trim().to_owned()).unwrap_or_default()
}

impl Source {
    fn read(material: &Material) -> Result<Self, TlsError> {
        let path = match material {
            Material::Inline { key, text } => {
                return Ok(Self { name: (*key).to_owned(), bytes: text.reveal().into() });
            }
            Material::File(path) => path,
        };
        let (name, mut bytes) = (path.display().to_string(), Vec::new());
        match File::open(path).and_then(|it| it.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
            Ok(len) if len as u64 <= MAX_FILE_BYTES => Ok(Self { name, bytes }),
            Ok(_) => Err(TlsError(format!("{name} is larger than {MAX_FILE_BYTES} bytes"))),
            Err(why) => Err(TlsError(format!("cannot read {name}: {why}"))),
        }
    }

    /// A byte order mark selects the encoding.
    fn text(&self) -> String {
        let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
            let units: Vec<_> = rest.as_chunks().0.iter().copied().map(unit).collect();
            String::from_utf16_lossy(&units)
        };
        match &self.bytes[..] {
            [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
            [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
            [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
        }
    }
}

impl Store {
    /// Without `key_password`, keys are passed over.
    fn add(
        &mut self,
        source: &Source,
        password: &str,
        key_password: Option<&str>,
    ) -> Result<(), TlsError> {
        let Source { name, bytes } = source;
        let text = source.text();
        let added = if JKS_MAGIC.iter().any(|magic| bytes.starts_with(magic)) {
            Err(format!(
                "it is in Java's JKS format. Convert it: keytool -importkeystore -srckeystore \
                 {name} -destkeystore {name}.p12 -deststoretype PKCS12"
            ))
        } else if text.contains("-----BEGIN ") {
            self.add_pem(&text, key_password)
        } else if parse_x509_certificate(bytes).is_ok() {
            self.certificates.push(bytes.clone().into());
            Ok(())
        } else if bytes.first() == Some(&DER_SEQUENCE) {
            self.add_pkcs12(bytes, password)
        } else {
            Err("it is neither PEM nor PKCS12".to_owned())
        };
        added.map_err(|why| TlsError(why).about(name))
    }

    fn add_pkcs12(&mut self, bytes: &[u8], password: &str) -> Result<(), String> {
        let archive = Pkcs12Archive::from_pkcs12(bytes, password).map_err(|why| match why {
            Pkcs12Error::MacError(_) => "its password is wrong or missing".to_owned(),
            _ => format!("it cannot be read as PKCS12: {why}"),
        })?;
        self.certificates.extend(archive.certs.iter().map(|bag| bag.cert.as_der().to_vec().into()));
        let keys = archive.keys.iter().map(|bag| bag.key.as_der().to_vec());
        self.keys.extend(keys.map(|der| PrivateKeyDer::Pkcs8(der.into())));
        Ok(())
    }

    /// A properties file joins the lines of a value, so blocks are found by their marks, not by lines.
    fn add_pem(&mut self, text: &str, key_password: Option<&str>) -> Result<(), String> {
        for block in text.split("-----BEGIN ").skip(1) {
            let parts = block.split_once("-----");
            let (label, (body, _)) = parts
                .and_then(|(label, rest)| Some((label, rest.split_once("-----END ")?)))
                .ok_or("a PEM block has no end")?;
            let decode = || {
                let body: String = body.split_whitespace().collect();
                BASE64_STANDARD.decode(body).map_err(|_| "a PEM block is not base64".to_owned())
            };
            match (label, key_password) {
                ("CERTIFICATE", _) => self.certificates.push(decode()?.into()),
                (_, None) => {}
                _ if body.contains("DEK-Info") => return Err(reencrypt("in OpenSSL's old way")),
                ("PRIVATE KEY", _) => self.keys.push(PrivateKeyDer::Pkcs8(decode()?.into())),
                ("RSA PRIVATE KEY", _) => self.keys.push(PrivateKeyDer::Pkcs1(decode()?.into())),
                ("EC PRIVATE KEY", _) => self.keys.push(PrivateKeyDer::Sec1(decode()?.into())),
                ("ENCRYPTED PRIVATE KEY", Some(password)) => {
                    self.keys.push(decrypt(&decode()?, password)?);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn decrypt(der: &[u8], password: &str) -> Result<PrivateKeyDer<'static>, String> {
    let encrypted = EncryptedPrivateKeyInfoRef::try_from(der).ok();
    let encrypted = encrypted.filter(|it| it.encryption_algorithm.pbes2().is_some());
    let key = encrypted.ok_or_else(|| reencrypt("with an outdated cipher"))?.decrypt(password);
    let key = key.map_err(|_| "the key is encrypted, and ssl.key.password is wrong or missing")?;
    Ok(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into()))
}

fn reencrypt(how: &str) -> String {
    format!(
        "the key is encrypted {how}. Convert it: openssl pkcs8 -topk8 -v2 aes256 -in OLD -out NEW"
    )
}
