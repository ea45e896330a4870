"""What is sent on sockets, judged by its bytes and before they leave, so that no client library has to be known."""
