from kubeshard_cli.main import main

main(prog_name="kubeshard")
