"""Quantities against what the real API server makes of them."""

from hypothesis import given, settings

from kubeshard import Quantity
from tests.support.objects import container
from tests.unit.api.test_quantity import texts


@settings(max_examples=150)
@given(text=texts)
def test_values_agree_with_the_api_server(cluster, text):
    # Unlike a request, a size limit is not rounded to thousandths.
    volume = {"name": "v", "emptyDir": {"sizeLimit": text}}
    pod = {"metadata": {"name": "p"}, "spec": {"containers": [container()], "volumes": [volume]}}
    stored = cluster.call("POST", "/api/v1/namespaces/default/pods?dryRun=All", pod)
    canonical = stored["spec"]["volumes"][0]["emptyDir"]["sizeLimit"]
    assert Quantity.parse(text) == Quantity.parse(canonical)
    assert canonical in (text, str(Quantity.parse(text)))  # the server may keep the given text
