"""Finds the user's login for an object store, where that cloud's own tools keep it.

Given none, obstore asks the machine's metadata service. Off that cloud it times out with a message about an address,
and on it the mirror would act as the machine unasked. So that happens only with NB_DURABLE_MACHINE_IDENTITY.
"""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
from datetime import UTC, datetime, timedelta
from typing import Any

from nb_durable.errors import DurableError, bad_input
from nb_durable.redact import redact

StoreOptions = dict[str, Any]  # for obstore's `from_url`

_AMAZON = re.compile(r"s3a?://|https://[^/?#]*(amazonaws\.com|r2\.cloudflarestorage\.com)", re.IGNORECASE)
_AZURE = re.compile(r"(az|azure|adl|abfss?)://|https://[^/?#]*(core\.windows\.net|fabric\.microsoft\.com)", re.I)
_AZURE_SECRET = re.compile(r"AZURE_\w*(_KEY|_TOKEN|_SECRET|_TOKEN_FILE|_USE_EMULATOR)")
_LEASE = timedelta(minutes=10)  # botocore renews a temporary key before it has less than this to live


def for_store(url: str, *, machine_identity: bool) -> StoreOptions:
    if _AMAZON.match(url):
        return _amazon(url, machine_identity)
    if _AZURE.match(url):
        return _azure(machine_identity)
    return _google(machine_identity) if url.lower().startswith("gs://") else {}


def _missing(cloud: str, remedy: str) -> DurableError:
    machine = "To use a cloud machine's own role, set NB_DURABLE_MACHINE_IDENTITY=on."
    return bad_input("mirror", f"the mirror needs {cloud} credentials, and none were found. {remedy}. {machine}")


def _given(*variables: str) -> bool:
    return all(map(os.environ.get, variables))


def _amazon(url: str, machine_identity: bool) -> StoreOptions:
    keys = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"
    by_variables = _given(*keys) or _given("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN")
    if by_variables and _given("AWS_REGION") and not _given("AWS_PROFILE"):
        return {}  # obstore reads these itself, and botocore is slow to import
    options: StoreOptions = {}
    if importlib.util.find_spec("botocore"):
        options, remedy = _from_profile(url, by_variables, machine_identity), "Run `aws configure` or `aws sso login`"
    else:
        remedy = "Run `pip install botocore` to use a profile in ~/.aws"
    if not (by_variables or machine_identity or "credential_provider" in options):
        raise _missing("AWS", f"{remedy}, or set {' and '.join(keys)}")
    return options


def _from_profile(url: str, by_variables: bool, machine_identity: bool) -> StoreOptions:
    """botocore knows every kind of profile: keys, SSO, an assumed role, a helper program."""
    from botocore import exceptions, session  # type: ignore[import-untyped]

    aws = session.Session()
    if not machine_identity:
        aws.set_config_variable("metadata_service_num_attempts", 0)  # a profile may name it as its source
    options: StoreOptions = {}

    def current() -> dict[str, Any]:
        key = credentials.get_frozen_credentials()
        until = datetime.now(UTC) + _LEASE
        return {
            "access_key_id": key.access_key,
            "secret_access_key": key.secret_key,
            "token": key.token,
            "expires_at": until,
        }

    try:
        if url.lower().startswith("s3"):  # an https URL says both itself
            if not _given("AWS_REGION") and (region := aws.get_config_variable("region")):
                options["region"] = region
            endpoint = aws.get_scoped_config().get("endpoint_url")
            if endpoint and not (_given("AWS_ENDPOINT_URL") or _given("AWS_ENDPOINT")):
                options["endpoint"] = endpoint
        for source in ("iam-role", "container-role"):  # these are left to obstore
            aws.get_component("credential_provider").remove(source)
        if not by_variables and (credentials := aws.get_credentials()):
            current()  # an expired login shows only now
            options["credential_provider"] = current
    except (exceptions.BotoCoreError, exceptions.ClientError, RuntimeError) as error:
        cause, remedy = redact(str(error)).rstrip(". "), "Log in again with `aws sso login`, or mend the profile."
        raise bad_input("mirror", f"the AWS credentials for the mirror cannot be used: {cause}. {remedy}") from None
    return options


def _azure(machine_identity: bool) -> StoreOptions:
    """obstore takes a secret from the variables first, then `az` if told to, and only failing both the machine."""
    if machine_identity:
        return {}
    if not (shutil.which("az") or any(map(_AZURE_SECRET.fullmatch, os.environ))):
        raise _missing("Azure", "Install the Azure CLI and run `az login`, or set AZURE_STORAGE_ACCOUNT_KEY")
    return {"use_azure_cli": True}


def _google(machine_identity: bool) -> StoreOptions:
    if any(map(_given, ("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH", "GOOGLE_SERVICE_ACCOUNT_KEY"))):
        return {}
    usual = os.path.join(os.environ["APPDATA"] if os.name == "nt" else os.path.expanduser("~/.config"), "gcloud")
    login = os.path.join(os.environ.get("CLOUDSDK_CONFIG") or usual, "application_default_credentials.json")
    named = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    if os.path.isfile(named or login):
        return {"application_credentials": named or login}
    if named:
        raise bad_input("mirror", f"GOOGLE_APPLICATION_CREDENTIALS names {named}, which is no file. Mend or unset it.")
    if not machine_identity:
        remedy = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"
        raise _missing("Google Cloud", remedy)
    return {}
