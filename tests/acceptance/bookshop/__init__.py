"""An ordinary FastAPI and SQLAlchemy application, with ten tasks."""
