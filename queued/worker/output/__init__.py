"""What a worker sends to its supervisor: reports, requests and captured output."""
