//! The broker's data folder, and the secrets in it from which its links are derived.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use pitchin_core::{
    access::InviteId,
    link::{Fingerprint, Token},
};
use rustls::{
    ServerConfig,
    pki_types::{
        CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer,
        pem::{self, PemObject},
    },
};

use super::{Certificate, ServerError};
use crate::StoreError;

/// A data folder that only its owner can read, and that no other broker is using.
pub(super) struct Folder {
    path: PathBuf,
    _lock: File,
}

/// What the broker's secret is used for.
pub(super) struct Keys {
    pub(super) invite: Token,
    pub(super) admin: Token,
    pub(super) leases: [u8; 32],
    invites: [u8; 32],
}

impl Folder {
    pub(super) fn lock(path: &Path) -> Result<Self, ServerError> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(path).map_err(StoreError::at(path))?;
        let lock_path = path.join("lock");
        let lock = File::create(&lock_path).map_err(StoreError::at(&lock_path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(ServerError::InUse(path.into())),
            Err(TryLockError::Error(error)) => Err(StoreError::at(&lock_path)(error).into()),
        }
    }

    pub(super) fn keys(&self) -> Result<Keys, ServerError> {
        let secret = self.secret("secret", || {
            let mut secret = vec![0; 32];
            getrandom::fill(&mut secret)
                .map(|()| secret)
                .map_err(|error| io::Error::other(error.to_string()))
        })?;
        if secret.len() != 32 {
            let damaged = io::Error::other("it is damaged; removing it makes new links");
            return Err(StoreError::at(&self.path.join("secret"))(damaged).into());
        }
        let derive = |purpose| blake3::derive_key(purpose, &secret);
        let token = |purpose| Token(*derive(purpose).first_chunk().expect("a key is longer"));
        Ok(Keys {
            invite: token("pitchin 2027-01 invite token"),
            admin: token("pitchin 2027-01 admin token"),
            leases: derive("pitchin 2027-01 lease seals"),
            invites: derive("pitchin 2027-01 invites"),
        })
    }

    /// TLS with a certificate that the broker makes once and keeps, so that its links stay valid.
    pub(super) fn tls(&self) -> Result<(Arc<ServerConfig>, Fingerprint), ServerError> {
        let key = self.secret("tls-key.der", || {
            rcgen::KeyPair::generate().map(|key| key.serialize_der()).map_err(io::Error::other)
        })?;
        let certificate = self.secret("tls-certificate.der", || {
            let sign = || -> Result<_, rcgen::Error> {
                let mut parameters = rcgen::CertificateParams::new(["localhost".to_owned()])?;
                parameters.distinguished_name.push(rcgen::DnType::CommonName, "Pitchin broker");
                Ok(parameters.self_signed(&rcgen::KeyPair::try_from(&key[..])?)?.der().to_vec())
            };
            sign().map_err(io::Error::other)
        })?;
        let fingerprint = Fingerprint::of(&certificate);
        Ok((tls(vec![certificate.into()], PrivatePkcs8KeyDer::from(key).into())?, fingerprint))
    }

    /// The contents of an owner-only file, which `make` supplies the first time.
    fn secret(
        &self,
        name: &str,
        make: impl FnOnce() -> io::Result<Vec<u8>>,
    ) -> Result<Vec<u8>, StoreError> {
        let path = self.path.join(name);
        let create = || {
            let (bytes, mut file) = (make()?, tempfile::NamedTempFile::new_in(&self.path)?);
            file.write_all(&bytes)?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            Ok(bytes)
        };
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => create(),
            read => read,
        }
        .map_err(StoreError::at(&path))
    }
}

impl Keys {
    /// An invite's token: its id, and what only this broker can have made of that.
    pub(super) fn token(&self, invite: InviteId) -> Token {
        let (id, mut token) = (invite.0.to_le_bytes(), [0; 20]);
        token.copy_from_slice(&blake3::keyed_hash(&self.invites, &id).as_bytes()[..20]);
        token[..id.len()].copy_from_slice(&id);
        Token(token)
    }

    /// The invite that a token claims to be of.
    pub(super) fn invite_of(token: &Token) -> InviteId {
        InviteId(u32::from_le_bytes(*token.0.first_chunk().expect("a token is longer")))
    }
}

/// TLS with a certificate that an authority vouches for.
pub(super) fn vouched(
    Certificate { chain, key }: &Certificate,
) -> Result<Arc<ServerConfig>, ServerError> {
    let unusable = |path: &PathBuf| {
        let path = path.clone();
        move |error: pem::Error| ServerError::Pem { path, error }
    };
    let certificates =
        CertificateDer::pem_file_iter(chain).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = certificates
        .and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) });
    tls(
        certificates.map_err(unusable(chain))?,
        PrivateKeyDer::from_pem_file(key).map_err(unusable(key))?,
    )
}

fn tls(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<Arc<ServerConfig>, ServerError> {
    #[expect(deprecated, reason = "ring builds anywhere with just a C compiler")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(Arc::new(config.with_no_client_auth().with_single_cert(chain, key)?))
}
