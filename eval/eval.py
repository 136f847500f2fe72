"""Score a trained policy: `python eval/eval.py run_name=NAME [key=value ...]`. `--help` lists the keys."""

if __name__ == "__main__":  # Spawned workers import this file again, and must stay light.
    from pfp.cli.eval import main

    main()
