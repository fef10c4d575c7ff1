"""The commands and their arguments. An option left out keeps the default that the bundle's JSON gives it."""

import argparse
from pathlib import Path
from typing import Any

from gas_monai import __version__

_OPTIONS: dict[str, dict[str, Any]] = {
    "inputs": {
        "nargs": "+",
        "type": Path,
        "metavar": "INPUT",
        "help": "slides, images, folders of them, or a manifest",
    },
    "--mpp": {"type": float, "help": "µm per pixel, for files that do not state it"},
    "--force-mpp": {"type": float, "metavar": "MPP", "help": "µm per pixel, in place of a wrong one in the file"},
    "--roi": {"type": Path, "metavar": "FILE", "help": "work only inside the polygons of a GeoJSON file from QuPath"},
    "--bundles": {"type": Path, "metavar": "DIR", "help": "use the bundles of this `gas init` workspace"},
    "--weights": {"help": "a training run's folder, its model.pt, or runs:/ID, in place of the shipped weights"},
    "--device": {"help": "auto (default: a GPU when there is one), cpu, cuda, cuda:N or mps"},
    "--precision": {
        "choices": ["auto", "float32", "bfloat16", "float16"],
        "help": "auto (default) is bfloat16 where it is native, and float16 on a GPU without it",
    },
    "--scheduler": {"metavar": "ADDRESS", "help": "a Dask scheduler, whose workers then take a slide each"},
    "--lossless": {"action": "store_true", "help": "write deflate in place of JPEG tiles"},
    "--quality-weights": {"metavar": "WEIGHTS", "help": "a trained quality model in place of the shipped one"},
    "--generator-weights": {"metavar": "WEIGHTS", "help": "convert frozen tiles first, with this generator"},
    "--convert": {"action": "store_true", "help": "convert frozen tiles first, in memory, with the shipped generator"},
    "--classifier": {"metavar": "WEIGHTS", "help": "a `gas crossval` folder, or one trained classifier"},
    "--encoder": {"help": "uni, virchow2 or another pathology encoder, a timm model, or NAME@FILE for local weights"},
    "--backbone": {"metavar": "NAME@FILE", "help": "a local copy of the quality model's backbone, for use offline"},
    "--skip-poor": {"action": "store_true", "help": "leave out the tiles that Assessment calls poor"},
    "--positive": {"metavar": "LABEL", "help": "the positive class (default: the later in the alphabet)"},
    "--host": {"help": "the address to listen on (default 127.0.0.1)"},
    "--public-url": {"metavar": "URL", "help": "the address at which a TLS proxy offers this server"},
    "manifest": {"type": Path, "metavar": "MANIFEST", "help": "a CSV or Excel file with a row for each slide"},
}
_SLIDES = ("inputs", "--mpp", "--roi")
_MODELS = ("--weights", "--quality-weights", "--classifier", "--encoder")
_SCORE_QUALITY = ("assess", "case", "evaluate", "features", "classify", "experiment", "serve", "label")
_HARDWARE = ("--device", "--precision")
_SERVER = ("--host", "--public-url", "--mpp", *_MODELS, *_HARDWARE)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gas",
        description="Frozen sections: FFPE-like conversion, quality scores and slide classifiers.",
        epilog="For research use only. Every generated image is synthetic.",
    )
    parser.add_argument("--version", action="version", version=f"gas-monai {__version__}")
    parser.add_argument("--debug", action="store_true", help="show tracebacks")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, handler: str, summary: str, *options: str, output: str = "") -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, argument_default=argparse.SUPPRESS)
        sub.set_defaults(handler=handler)
        if output:
            sub.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help=output)
        implied = ["--force-mpp"] * ("--mpp" in options) + ["--backbone"] * (name in _SCORE_QUALITY)
        for option in (*options, *implied, "--bundles"):
            sub.add_argument(option, **_OPTIONS[option])
        return sub

    demo = command("demo", "cli.demo.demo", "draw a synthetic frozen slide and convert it, offline")
    demo.add_argument("folder", nargs="?", type=Path, default=Path("gas-demo"), metavar="DIR")
    command(
        "convert",
        "api.convert",
        "turn frozen slides into synthetic FFPE-like ones",
        *(*_SLIDES, "--weights", "--lossless", "--scheduler", *_HARDWARE),
        output="one .tiff, .ome.tif or .png file, or a folder",
    )
    command("tile", "api.tile", "find tissue and list the tiles worth keeping", *_SLIDES, output="a folder")

    evaluate = command(
        "evaluate",
        "api.evaluate",
        "measure whether conversion helps, beside other methods",
        "--mpp",
        "--weights",
        "--quality-weights",
        *_HARDWARE,
        output="a folder",
    )
    evaluate.add_argument(
        "dataset",
        type=Path,
        metavar="DATA",
        help="a manifest with a `domain` column, a folder with testA/ and testB/, or frozen images",
    )
    evaluate.add_argument(
        "--ffpe", dest="ffpe_dir", type=Path, metavar="INPUT", help="FFPE images, if DATA has only frozen ones"
    )
    for option, metavar, summary in (
        ("--compare-weights", "WEIGHTS", "further generators to compare with"),
        ("--compare-images", "DIR", "folders of other methods' output, named as the frozen images are"),
    ):
        evaluate.add_argument(option, nargs="+", action="extend", metavar=metavar, help=summary)
    evaluate.add_argument(
        "--labelled", dest="labelled_dir", type=Path, metavar="MANIFEST", help="images with a `label` to classify"
    )
    evaluate.add_argument("--split", choices=["train", "val", "test", "all"], help="default: test, where there is one")
    evaluate.add_argument("--encoder", help="a timm model for FID and KID (default: Inception-v3)")
    evaluate.add_argument("--baseline", choices=["reinhard", "macenko"], help="the stain normalisation to compare with")
    evaluate.add_argument("--no-quality", dest="quality", action="store_false", help="leave out the quality scores")

    assess = command(
        "assess",
        "api.assess",
        "outline faults, and say whether to read, rescan or recut",
        *_SLIDES,
        "--weights",
        "--scheduler",
        *_HARDWARE,
        output="a folder",
    )
    assess.add_argument("--quick", action="store_true", help="score an evenly spread sample of tiles")
    assess.add_argument("--explain", action="store_true", help="write Grad-CAM overlays for the worst tiles")

    features = command(
        "features",
        "api.features",
        "write a bag of tile features for each slide",
        *_SLIDES,
        "--encoder",
        "--convert",
        "--scheduler",
        *_HARDWARE,
        output="a folder",
    )
    features.add_argument("--skip-poor", **_OPTIONS["--skip-poor"])
    features.add_argument("--generator-weights", "--weights", **_OPTIONS["--generator-weights"])

    crossval = command(
        "crossval",
        "api.crossval",
        "train and test a slide classifier, fold by fold",
        "manifest",
        *_HARDWARE,
        output="a folder",
    )
    crossval.add_argument(
        "--features", dest="features_dir", type=Path, metavar="DIR", help="bags named <slide_id>.h5 or .pt"
    )
    crossval.add_argument(
        "--train-on", "--train_on", choices=["frozen", "generated", "ffpe"], help="the domain, if there are several"
    )
    crossval.add_argument(
        "--log-predictions", action="store_true", help="send predictions.csv, with its ids, to MLflow"
    )

    experiment = command(
        "experiment",
        "api.experiment",
        "make bags, cross-validate and test at each centre, frozen beside generated and FFPE",
        *("manifest", "--mpp", "--encoder", "--skip-poor", "--scheduler", "--positive", *_HARDWARE),
        output="a folder",
    )
    experiment.add_argument(
        "--train-on",
        choices=["ffpe", "own"],
        help="one classifier of FFPE for all domains (default, if there is FFPE), or one for each domain",
    )
    experiment.add_argument("--hold-out", nargs="+", action="extend", metavar="COHORT", help="centres to test on only")
    experiment.add_argument("--fold-by-cohort", action="store_true", help="make each remaining centre a fold")
    experiment.add_argument("--generator-weights", metavar="WEIGHTS", help="a generator in place of the shipped one")
    experiment.add_argument("--no-convert", dest="convert", action="store_false", help="make no generated slides")
    experiment.add_argument(
        "--features", dest="features_dir", type=Path, metavar="DIR", help="the folder of bags (default: OUT/bags)"
    )
    for training in (crossval, experiment):
        training.add_argument(
            "--task", help="margin, sentinel_node, thyroid, breast, breast_invasion, lung, or a JSON overlay"
        )
        training.add_argument(
            "--single-branch", dest="multi_branch", action="store_false", help="one attention for all classes"
        )
        training.add_argument("--paper", action="store_true", help="CLAM's own recipe: one bag a step")
        for name, meaning in (
            ("folds", "if the manifest has none (default 5)"),
            ("epochs", "at most"),
            ("seed", "default 0"),
        ):
            training.add_argument(f"--{name}", type=int, metavar="N", help=meaning)

    classify = command(
        "classify",
        "api.classify",
        "classify slides or bags, with attention maps",
        *_SLIDES,
        "--encoder",
        "--convert",
        "--generator-weights",
        *_HARDWARE,
        output="a folder",
    )
    classify.add_argument("--weights", "--classifier", **_OPTIONS["--classifier"])
    classify.add_argument("--no-convert", dest="convert", action="store_false", help="for FFPE slides given by name")
    for bagging in (features, classify):
        bagging.add_argument("--quality-weights", metavar="WEIGHTS", help="leave out the tiles that it calls poor")

    compare = command("compare", "report.comparison.compare", "compare two prediction tables for the same slides")
    for name in ("first", "second"):
        compare.add_argument(name, type=Path, metavar=name.upper(), help="a predictions.csv")
    compare.add_argument("-o", "--output", type=Path, metavar="OUT", help="a folder (default: comparison)")
    compare.add_argument("--positive", **_OPTIONS["--positive"])

    command(
        "case",
        "api.case",
        "give each slide's verdict, then convert and classify it, with a report",
        *_SLIDES,
        *_MODELS,
        "--lossless",
        *_HARDWARE,
        output="a folder",
    )

    serve = command("serve", "viewer.server.serve", "open a folder of slides in the viewer", *_SERVER)
    serve.add_argument("folder", type=Path, metavar="DIR")
    serve.add_argument("--watch", action="store_true", help="check and convert slides as they appear in the folder")
    serve.add_argument("--port", type=int, metavar="N", help="default 8400; 0 takes any free port")
    serve.add_argument(
        "--classes", nargs="+", metavar="NAME", help="the diagnoses to choose from (default: benign malignant)"
    )
    serve.add_argument("--reference", type=Path, metavar="MANIFEST", help="reference diagnoses, in its `label` column")

    study = command(
        "study",
        "viewer.study_builder.build_study",
        "build a blinded reader study for the viewer",
        "manifest",
        "--mpp",
        "--weights",
        *_HARDWARE,
        output="the folder that `gas serve` will open",
    )
    study.add_argument("--name", help="default: the manifest's name")
    study.add_argument("--patches", type=int, metavar="N", help="of each kind in each of the two parts (default 100)")
    study.add_argument("--patch-px", type=int, metavar="N", help="their side (default 512)")
    study.add_argument("--seed", type=int, metavar="N")

    label = command(
        "label", "label.launch.launch", "serve the three bundles to MONAI Label clients such as QuPath", *_SERVER
    )
    label.add_argument("studies", type=Path, metavar="DIR", help="a folder of slides")
    label.add_argument("--port", type=int, metavar="N", help="default 8000")

    command("check", "cli.check.check", "validate a manifest and count what is in it", "manifest", "--mpp")
    init = command("init", "cli.workspace.init", "copy the bundles to a workspace")
    init.add_argument("folder", type=Path, metavar="DIR")
    command("doctor", "cli.doctor.doctor", "say which readers, devices and weights are usable")
    return parser
