"""Linux and systemd. Workers import parts of this package, so this file imports nothing."""
