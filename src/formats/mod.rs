//! Files: bytes to host data and back.
