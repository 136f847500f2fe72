"""`python -m pfp`, which also lets an installed pfp use Composer's launcher: `composer -m pfp train`."""

if __name__ == "__main__":
    from pfp.cli.main import main

    main()
