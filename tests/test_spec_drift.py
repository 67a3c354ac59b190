from harness import ROOT


def test_the_committed_spec_is_the_one_that_is_served(server):
    committed = (ROOT / "openapi/openapi.json").read_bytes()
    served = server.request("GET", "openapi.json").ok().body
    assert served == committed, "run: residuum openapi > openapi/openapi.json"
