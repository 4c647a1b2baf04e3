//! The HTTP client settings that `trace download` and `--debuginfod` share.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use ureq::config::ConfigBuilder;
use ureq::http::Uri;
use ureq::tls::TlsConfig;
use ureq::typestate::AgentScope;

/// The cryptography provider for TLS.
pub fn crypto_provider() -> Arc<CryptoProvider> {
    #[allow(
        deprecated,
        reason = "the other provider adds minutes to the build, for post-quantum ciphers"
    )]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The client settings for a request to `url`. An error status is returned as a reply, for the
/// caller to judge.
pub fn client_settings(url: &str, tls: TlsConfig) -> ConfigBuilder<AgentScope> {
    let settings = ureq::Agent::config_builder()
        .tls_config(tls)
        .http_status_as_error(false);
    // A proxy cannot reach this machine's own ports.
    if is_loopback(url) {
        settings.proxy(None)
    } else {
        settings
    }
}

fn is_loopback(url: &str) -> bool {
    let Ok(uri) = url.parse::<Uri>() else {
        return false;
    };
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::is_loopback;

    #[test]
    fn only_the_host_decides_whether_a_proxy_is_passed_by() {
        for url in [
            "http://localhost:8000/",
            "http://127.0.0.2/",
            "https://[::1]:1/",
            "http://user@LocalHost/",
        ] {
            assert!(is_loopback(url), "{url}");
        }
        for url in [
            "http://localhost.example/",
            "http://127.example/",
            "http://a.example/?from=//localhost",
        ] {
            assert!(!is_loopback(url), "{url}");
        }
    }
}
