//! TLS to a broker, whose certificate is either pinned by the link or signed by an authority that
//! this machine trusts.

use std::sync::Arc;

use pitchin_core::link::Fingerprint;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::Error;

pub(crate) async fn connect(
    tcp: TcpStream,
    host: String,
    fingerprint: Option<Fingerprint>,
) -> Result<TlsStream<TcpStream>, Error> {
    #[expect(deprecated, reason = "ring builds anywhere with just a C compiler")]
    let provider = Arc::new(crypto::ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(Error::lost)?;
    let config = match fingerprint {
        Some(fingerprint) => {
            let verifier = Arc::new(Pinned { fingerprint, algorithms });
            builder.dangerous().with_custom_certificate_verifier(verifier)
        }
        None => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            builder.with_root_certificates(roots)
        }
    };
    let name = ServerName::try_from(host).map_err(|error| Error::Untrusted(error.to_string()))?;
    let connector = TlsConnector::from(Arc::new(config.with_no_client_auth()));
    connector.connect(name, tcp).await.map_err(|error| {
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) if fingerprint.is_some() => {
                Error::Untrusted("the broker's certificate is not the one in the link".into())
            }
            Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
                let advice = "if the broker made it itself, the end of the link is missing";
                Error::Untrusted(format!("the broker's certificate is not trusted; {advice}"))
            }
            Some(rustls::Error::InvalidCertificate(cause)) => {
                Error::Untrusted(format!("the broker's certificate is not trusted: {cause}"))
            }
            _ => Error::lost(error),
        }
    })
}

/// Accepts one certificate, whatever its names and dates, from a server that holds its key.
#[derive(Debug)]
struct Pinned {
    fingerprint: Fingerprint,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if Fingerprint::of(certificate) != self.fingerprint {
            return Err(CertificateError::ApplicationVerificationFailure.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
