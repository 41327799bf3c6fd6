"""What /docs says before the routes: a whole exchange, and the error codes."""

from polystain_app.gateway.problems import CODES, JOB_CODES

_EXCHANGE = """\
Every route under `/v1` needs the header `Authorization: Bearer KEY`.

## A whole exchange

Send a slide. `metadata.accession` and `metadata.slide` are what the pages show and search.

    H="Authorization: Bearer $KEY"
    curl -H "$H" -H "Idempotency-Key: order-1" -F stains=panCK \\
      -F metadata.accession=S27-00123 -F metadata.slide=A1 -F file=@scan.svs $URL/v1/jobs

The reply is 202 with the job. Only some of its fields are shown here.

```json
{"id": "job_0664…", "status": "queued", "queue_position": 1, "model": "atlas@4", "stains": ["panCK"]}
```

Wait for its end, and ask again while `status` is `queued` or `running`.

    curl -H "$H" "$URL/v1/jobs/$ID?wait=50"

```json
{
  "id": "job_0664…",
  "status": "succeeded",
  "metadata": {"accession": "S27-00123", "slide": "A1"},
  "report": {
    "qc": {"verdict": "pass", "reasons": []},
    "stains": [{"name": "panCK", "verdict": "ok", "withheld": false, "reason": null}]
  },
  "files": [{"name": "VIRTUAL-panCK.tif", "kind": "stain", "url": "https://…/files/VIRTUAL-panCK.tif"}],
  "error": null,
  "viewer_url": "https://…/view/job_0664…#token=psl_…"
}
```

A job that succeeded may still have withheld a stain, so read `report.stains`. Then download what you need.

    curl -H "$H" -O $URL/v1/jobs/$ID/files/VIRTUAL-panCK.tif

## Errors

A refusal is `application/problem+json`. After 429 or 503, send the request again when `Retry-After` has passed.

```json
{"title": "Not Found", "status": 404, "code": "not_found", "detail": "there is no such job"}
```

| Code | Status | Meaning |
|---|---|---|
"""

TEXT = _EXCHANGE + "\n".join(
    [
        *(f"| `{code}` | {status} | {meaning} |" for code, (status, meaning) in CODES.items()),
        *(f"| `{code}` | In a job's `error` | {meaning} |" for code, meaning in JOB_CODES.items()),
    ]
)
