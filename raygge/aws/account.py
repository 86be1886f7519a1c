"""Signs in to an AWS account, and turns boto3's many errors into one."""

from typing import Any

from raygge.errors import InputError, RunError


class AwsError(RunError):
    """AWS refused a request, or could not be asked."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class Account:
    """One region of the account that boto3's usual credentials belong to."""

    def __init__(self, region: str) -> None:
        try:
            import boto3
        except ImportError:
            raise InputError(
                "`raygge aws` and `ray up` need boto3, which is raygge's `aws` extra. Run: "
                "pip install boto3"
            ) from None
        from botocore.exceptions import BotoCoreError

        self.region = region
        self._clients: dict[str, Any] = {}
        try:
            self._session = boto3.Session(region_name=region)
            self.caller: str = self.call("sts", "get_caller_identity")["Arn"]
        except (BotoCoreError, AwsError) as error:
            raise InputError(
                f"cannot sign in to AWS in {region} ({error}). Run `aws configure` or `aws sso "
                "login`, or set AWS_PROFILE; and check that the account has that region enabled."
            ) from None
        _, self.partition, _, _, self.id, _ = self.caller.split(":", 5)

    def call(self, service: str, operation: str, **arguments: Any) -> dict[str, Any]:
        """Return the answer to a request, with all its pages, or raise `AwsError`."""
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            client = self._client(service)
            if client.can_paginate(operation):
                return client.get_paginator(operation).paginate(**arguments).build_full_result()
            return getattr(client, operation)(**arguments)
        except ClientError as error:
            found = error.response.get("Error", {})
            code, why = found.get("Code", ""), found.get("Message", "").rstrip(".")
            raise AwsError(f"{service}:{error.operation_name} gave {code}: {why}", code) from None
        except BotoCoreError as error:
            raise AwsError(str(error)) from None

    def find(self, service: str, operation: str, absent: str, **arguments: Any) -> dict[str, Any]:
        """Return the answer to a request, which is empty if AWS gives the error code `absent`."""
        try:
            return self.call(service, operation, **arguments)
        except AwsError as error:
            if error.code != absent:
                raise
            return {}

    def rehearse(self, operation: str, **arguments: Any) -> None:
        """Raise `AwsError` if EC2 would refuse a request. It changes nothing."""
        self.find("ec2", operation, "DryRunOperation", DryRun=True, **arguments)

    def _client(self, service: str) -> Any:
        from botocore.config import Config

        if service not in self._clients:
            config = Config(connect_timeout=10, retries={"mode": "standard", "max_attempts": 2})
            # Few regions serve the price list, and each of them has every region's prices.
            region = "us-east-1" if service == "pricing" else self.region
            self._clients[service] = self._session.client(service, region, config=config)
        return self._clients[service]


def filters(values: dict[str, list[str]]) -> list[dict[str, Any]]:
    """Return EC2's form of a filter."""
    return [{"Name": name, "Values": allowed} for name, allowed in values.items()]
