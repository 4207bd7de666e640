//! Certificates and keys, and the TLS configurations that are made of them.
