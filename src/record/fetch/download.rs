//! Fetches a running OSv guest's trace buffers from its REST API.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};

use crate::diagnostics::{Error, Result};
use crate::input::ReadProgress;
use crate::model::limits;
use crate::platform::http;

/// Where to download from, and with which TLS settings.
pub struct DownloadRequest {
    pub url: String,
    /// The files of the client's certificate and of its private key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// The file of the certificate authority to trust.
    pub authority: Option<PathBuf>,
    /// Whether the server's certificate is checked.
    pub verifies: bool,
    /// The longest that the server may be silent.
    pub timeout: Duration,
}

fn pem_file(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| Error::unreadable(path, error))
}

fn certificates(path: &Path) -> Result<Vec<Certificate<'static>>> {
    let text = pem_file(path)?;
    let found = ureq::tls::parse_pem(&text).filter_map(|item| {
        if let Ok(PemItem::Certificate(one)) = item {
            Some(one)
        } else {
            None
        }
    });
    let found: Vec<_> = found.collect();
    if found.is_empty() {
        return Err(Error::unreadable(path, "it has no certificate in PEM form"));
    }
    Ok(found)
}

/// Loads a client certificate and its private key, and checks that they belong together.
fn identity(certificate: &Path, key: &Path, provider: &CryptoProvider) -> Result<ClientCert> {
    let text = pem_file(key)?;
    let chain = certificates(certificate)?;
    let no_key = || Error::unreadable(key, "it has no unencrypted private key in PEM form");
    let private = PrivateKey::from_pem(&text).map_err(|_| no_key())?;
    let same = PrivateKeyDer::from_pem_slice(&text).map_err(|_| no_key())?;
    // ureq panics on a pair that rustls refuses.
    CertifiedKey::from_der(
        chain.iter().map(|one| one.der().to_vec().into()).collect(),
        same,
        provider,
    )
    .map_err(|error| {
        let [certificate, key] = [certificate, key].map(Path::display);
        Error::input(format!("cannot use {certificate} with {key}"))
            .caused_by(error)
            .with_hint("give an X.509 version 3 certificate and the key that it was made for")
    })?;
    Ok(ClientCert::new_with_certs(&chain, private))
}

impl DownloadRequest {
    fn agent(&self) -> Result<ureq::Agent> {
        let provider = http::crypto_provider();
        let identity = self
            .identity
            .as_ref()
            .map(|(certificate, key)| identity(certificate, key, &provider));
        let mut tls = TlsConfig::builder()
            .client_cert(identity.transpose()?)
            .unversioned_rustls_crypto_provider(provider)
            .disable_verification(!self.verifies);
        if let Some(authority) = &self.authority {
            tls = tls.root_certs(RootCerts::new_with_certs(&certificates(authority)?));
        }
        Ok(http::client_settings(&self.url, tls.build())
            .max_redirects(0)
            .build()
            .into())
    }

    /// Copies the reply's body to `out`.
    pub fn fetch(&self, out: &mut dyn Write, progress: &Arc<ReadProgress>) -> Result<()> {
        let agent = self.agent()?;
        let url = self.url.clone();
        let shared = progress.clone();
        let (send, blocks) = sync_channel(16);
        // The transfer has its own thread so that silence at any stage can time out, while a slow
        // but steady transfer goes on.
        std::thread::spawn(move || {
            transfer(&agent, &url, &shared, &send)
                .unwrap_or_else(|fault| drop(send.send(Err(fault))))
        });
        let fault = loop {
            match blocks.recv_timeout(self.timeout) {
                Ok(Ok(block)) => {
                    let before = progress.done.fetch_add(block.len() as u64, Relaxed);
                    if before >= limits::MAX_WHOLE_FILE_BYTES as u64 {
                        break format!(
                            "the reply is larger than the limit of {} MiB",
                            limits::MAX_WHOLE_FILE_BYTES >> 20
                        );
                    }
                    out.write_all(&block)?;
                }
                Ok(Err(fault)) => break fault,
                Err(RecvTimeoutError::Timeout) => {
                    break format!(
                        "timed out after {:?} of silence; check the guest, or raise --timeout",
                        self.timeout
                    );
                }
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        };
        Err(Error::input(format!("{}: {fault}", self.url)))
    }
}

/// Makes the request and sends the reply's body in blocks. An error is a message with advice.
fn transfer(
    agent: &ureq::Agent,
    url: &str,
    progress: &ReadProgress,
    send: &SyncSender<Result<Vec<u8>, String>>,
) -> Result<(), String> {
    let explain = |error: &dyn std::fmt::Display| {
        let text = error.to_string();
        let is_about_tls = ["ertificate", "tls", "alert"]
            .iter()
            .any(|word| text.contains(word));
        let advice = if is_about_tls {
            "check --cacert, --cert and --key"
        } else {
            "check --url, and that the guest runs the httpserver module"
        };
        format!("{text}; {advice}")
    };
    let mut reply = agent.get(url).call().map_err(|error| explain(&error))?;
    if reply.status() != 200 {
        return Err(explain(&format_args!(
            "the server answered {}",
            reply.status()
        )));
    }
    progress
        .total
        .store(reply.body().content_length().unwrap_or(0), Relaxed);
    let mut body = reply.body_mut().as_reader();
    let mut block = vec![0; 1 << 16];
    loop {
        let count = body
            .read(&mut block)
            .map_err(|error| format!("the reply was cut short ({error}); try again"))?;
        if count == 0 || send.send(Ok(block[..count].to_vec())).is_err() {
            return Ok(());
        }
    }
}
