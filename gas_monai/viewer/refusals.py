"""Errors with an HTTP status of their own. Any other GasError is a 422."""

from gas_monai.errors import GasError


class Refusal(GasError):
    status = 422


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class TooLarge(Refusal):
    status = 413


class Forbidden(Refusal):
    status = 403
