import promm_cli
from promm_cli.cli import options
from promm_cli.cli.fit import print_run


def adapt(
    tgt: options.Target,
    model: options.Model = None,
    shots: options.Shots = None,
    labels: options.Labels = None,
    new_class: options.NewClass = None,
    root: options.Root = None,
    recipe: options.Recipe = None,
    method: options.Method = None,
    backbone: options.Backbone = None,
    image_size: options.ImageSize = None,
    steps: options.Steps = None,
    set_: options.Set = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    out: options.RunDirectory = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Adapt a trained model to new images, without its source data. The backbone is trained only if it was before."""
    result = promm_cli.adapt(
        tgt, model=model, shots=shots, labels=labels, new_classes=new_class or (), root=root,
        recipe=recipe, method=method, backbone=backbone, image_size=image_size, steps=steps,
        settings=options.parse_settings(set_), seed=seed, device=device, out=out, resume=resume, overwrite=overwrite,
    )  # fmt: skip
    print_run(result, json, "the model before adapting")
