"""Routes for models: endpoints, allowlists and usage."""

from fastapi import APIRouter

router = APIRouter(tags=["models"])
