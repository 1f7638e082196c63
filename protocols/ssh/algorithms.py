"""The algorithms on offer. No SHA-1, no CBC and no compression, on either leg."""

KEY_EXCHANGES = (
    "mlkem768x25519-sha256",
    "curve25519-sha256",
    "curve25519-sha256@libssh.org",
    "diffie-hellman-group16-sha512",
)
# A client's order decides, and OpenSSH puts ChaCha20 first, which relays far slower here than AES-GCM.
CIPHERS = ("aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes256-ctr", "aes128-ctr")
MACS = ("hmac-sha2-256-etm@openssh.com", "hmac-sha2-512-etm@openssh.com")
SIGNATURES = (
    "ssh-ed25519",
    "sk-ssh-ed25519@openssh.com",
    "sk-ecdsa-sha2-nistp256@openssh.com",
    "ecdsa-sha2-nistp256",
    "ecdsa-sha2-nistp384",
    "ecdsa-sha2-nistp521",
    "rsa-sha2-512",
    "rsa-sha2-256",
)

# Targets are not ours to upgrade, so they may also use these.
TARGET_KEY_EXCHANGES = (
    *KEY_EXCHANGES,
    "ecdh-sha2-nistp256",
    "ecdh-sha2-nistp384",
    "diffie-hellman-group14-sha256",
)
TARGET_CIPHERS = (*CIPHERS, "chacha20-poly1305@openssh.com")
TARGET_MACS = (*MACS, "hmac-sha2-256", "hmac-sha2-512")
HOST_KEYS = tuple(name for name in SIGNATURES if not name.startswith("sk-"))
HOST_CERTIFICATES = tuple(f"{name}-cert-v01@openssh.com" for name in HOST_KEYS)

KEEPALIVE_SECONDS = 30
KEEPALIVE_MISSES = 4

# OpenSSH says that its output was closed (as in `ssh host yes | head`) only to peers whose name starts like its own.
VERSION = "OpenSSH-compatible_Bastion"
