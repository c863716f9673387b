"""What crosses a socket: messages, their msgpack form, socket options and keys."""
