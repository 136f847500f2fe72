"""Train a policy: `composer train/train.py [key=value ...]`. `--help` lists the keys."""

if __name__ == "__main__":  # Spawned workers import this file again, and must stay light.
    from pfp.cli.train import main

    main()
