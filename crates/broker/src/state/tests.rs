//! The broker against scripted peers.
