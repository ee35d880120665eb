"""`make chart`: writes each bundled controller's CRDs and permissions into generated/."""

import json
import subprocess
from pathlib import Path

from kubeshard.runtime.loading import installed_names
from kubeshard_cli.children import KUBESHARD, environment

FOLDER = Path(__file__).with_name("generated")
# Settings that change what a controller needs. The chart picks the file by its own settings.
VARIANTS = {
    "kubecluster+gang": {"gang_scheduler_name": "any"},
    "kubecluster+volcano": {"gang_scheduler_name": "volcano"},
}


def generated():
    for name, settings in ({name: {} for name in installed_names()} | VARIANTS).items():
        controller = name.partition("+")[0]
        # The chart deploys the webhooks that this adds only if `webhook.validateSpecs` is set.
        variables = environment(controllers=controller, validate_specs=True, **settings)
        values = json.loads(subprocess.check_output([*KUBESHARD, "chart-values"], env=variables))
        declaration = values["declarations"][controller]
        lines = (
            f'"{part}": [\n' + ",\n".join(map(json.dumps, items)) + "\n]"
            for part, items in declaration.items()
        )
        yield FOLDER / f"{name}.json", "{" + ",\n".join(lines) + "}\n"


if __name__ == "__main__":
    for path, text in generated():
        path.write_text(text)
