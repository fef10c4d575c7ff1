from gas_monai.cli.main import main

raise SystemExit(main())
