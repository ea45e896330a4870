from nb_durable.kernel.outputs.redaction import redact_bundle, redact_streams

TOKEN = "ghp_" + "a1B2" * 9


def test_a_script_keeps_its_code_and_loses_its_secrets():
    script = f'fetch(u,{{credentials:t.credentials,token:this._id}});const k="{TOKEN}"'
    bundle = {"application/javascript": script, "text/html": f"<p>{TOKEN}</p><SCRIPT>{script}</SCRIPT>"}
    safe = script.replace(TOKEN, "[redacted]")
    assert redact_bundle(bundle) == {
        "application/javascript": safe,
        "text/html": f"<p>[redacted]</p><SCRIPT>{safe}</SCRIPT>",
    }


def test_a_secret_that_straddles_two_outputs_goes():
    outputs = [{"name": "stdout", "text": TOKEN[:9]}, {"data": {}}, {"name": "stdout", "text": TOKEN[9:]}]
    redact_streams(outputs)
    assert [output.get("text") for output in outputs] == ["[redacted]", None, ""]
