from django.conf import settings
from django.core.mail.backends.filebased import EmailBackend


class FlakyBackend(EmailBackend):
    """Refuses each message to flaky@example.com once."""

    def send_messages(self, email_messages):
        for message in email_messages:
            refused = settings.BASE_DIR / f"refused-{message.subject}"
            if message.to == ["flaky@example.com"] and not refused.exists():
                refused.touch()
                raise ConnectionError("Try again later.")
        return super().send_messages(email_messages)
