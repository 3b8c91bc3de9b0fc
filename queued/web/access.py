"""Who is calling, by their bearer token."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer

from queued.client import AsyncClient
from queued.store.admin import tokens
from queued.store.admin.tokens import Role, Token
from queued.web.services import Services, Shared

_bearer = HTTPBearer(auto_error=False, description="Made by `queued token create NAME`.")


async def bearer_token(request: Request, services: Services, *roles: Role) -> Token:
    given = await _bearer(request)
    token = await services.perform(tokens.find_by_secret(given.credentials)) if given else None
    if not token:
        problem = "That token is unknown or revoked." if given else "This needs a token."
        raise HTTPException(
            401,
            f"{problem} Send one from `queued token create` as `Authorization: Bearer TOKEN`.",
            {"WWW-Authenticate": "Bearer"},
        )
    if token.role not in roles:
        raise HTTPException(403, f"This needs a token of the role {' or '.join(roles)}.")
    return token


@dataclass(frozen=True)
class ApiCaller:
    token: Token
    client: AsyncClient  # confined to the token's jobs, unless it is an operator's

    def require_handler(self, name: str) -> None:
        if not self.token.may_enqueue(name):
            allowed = ", ".join(self.token.handlers or ())
            raise HTTPException(403, f"name: this token may use only these handlers: {allowed}.")

    def require_signal(self, name: str) -> None:
        if not self.token.may_signal(name):
            names = ", ".join(self.token.signals)
            allowed = f"only these signals: {names}" if names else "no signals"
            raise HTTPException(
                403, f"name: this token may send {allowed}. See `queued token create --signals`."
            )

    def priority(self, wanted: int | None) -> int | None:
        """The priority of a new job. The default is lowered to the token's limit, if need be."""
        if wanted is None:
            return self.token.capped(0) or None
        if self.token.capped(wanted) != wanted:
            raise HTTPException(
                403, f"priority: this token may set at most {self.token.max_priority}."
            )
        return wanted


async def _caller(
    request: Request, services: Shared, _for_the_schema: Annotated[object, Depends(_bearer)]
) -> ApiCaller:
    token = await bearer_token(request, services, Role.APPLICATION, Role.OPERATOR)
    is_operator = token.role is Role.OPERATOR
    return ApiCaller(
        token, services.client if is_operator else services.client.as_owner(token.name)
    )


Calling = Annotated[ApiCaller, Depends(_caller)]
