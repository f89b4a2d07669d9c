"""The trainer's interface to optimizers, and SOAP, which optax lacks."""
