from tf_dt.cli import main

main()
