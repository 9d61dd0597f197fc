"""The coordinator: it runs the survey, and writes the report."""

import json
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

import fedskew as fs
from fedskew.integrations.flower_survey import run_survey

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    survey = fs.Survey(
        str(config["label"]) or None,
        ignore=[name.strip() for name in str(config["ignore"]).split(",") if name.strip()],
        subject=str(config["subject"]) or None,
        seed=int(config["seed"]),
        time=str(config["time"]) or None,
        codebook=fs.read(str(config["codebook"])) if config["codebook"] else None,
    )
    result = run_survey(grid, survey, nodes=int(config["nodes"]), timeout=float(config["timeout"]))
    print(result)

    out = Path(str(config["out"])).expanduser().resolve()
    fs.save_report(result, out / "report.html", overwrite=True)
    (out / "diagnosis.json").write_text(json.dumps(result.to_dict()), "utf-8")
    print(f"Wrote report.html and diagnosis.json in {out}")
