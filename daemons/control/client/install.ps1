# Installs the `appliance` command for this user alone, with a Python of its own. Run it again to upgrade.
# The hash below pins the bundle, and the bundle pins every other download.
& {
    $ErrorActionPreference = 'Stop'
    $origin = '@ORIGIN@'
    $bundleSha256 = '@BUNDLE_SHA256@'
    $channel = if ($env:APPLIANCE_CONDA_CHANNEL) { $env:APPLIANCE_CONDA_CHANNEL } else { '@CHANNEL@' }
    $root = Join-Path $env:LOCALAPPDATA 'appliance-client'
    $bin = Join-Path $root 'bin'
    $mark = Join-Path $root 'installed'
    # Windows' own, which reads zip and zstd. Git's may come first on the PATH.
    $tar = Join-Path $env:SystemRoot 'System32/tar.exe'

    function Invoke-Checked($problem, $program, $arguments) {
        & $program @arguments
        if ($LASTEXITCODE) { throw $problem }
    }

    function Get-Pinned($file, $sha256, $url, $options) {
        $problem = "Cannot download $file; check the network and https_proxy"
        Invoke-Checked $problem curl.exe ($options.Split(' ') + '--retry', '2', '-o', $file, $url)
        if ((Get-FileHash $file).Hash -ne $sha256) { throw "$file is not the pinned file, so nothing was installed" }
    }

    function Install-Client {
        Write-Host 'Downloading the client and its Python...'
        Get-Pinned client.tar $bundleSha256 "$origin/install/client.tar" '@CURL_OPTIONS@'
        Invoke-Checked 'Cannot unpack the client' $tar '-xf', 'client.tar'
        $null = New-Item -ItemType Directory python
        foreach ($line in Get-Content win-64.txt) {
            $sha256, $path = $line.Split(' ')
            $file = $path.Split('/')[1]
            $inner = "pkg-$($file -replace '\.conda$').tar.zst"
            Get-Pinned $file $sha256 "$channel/$path" '-fsSL'
            Invoke-Checked "Cannot unpack $file" $tar '-xf', $file, $inner
            Invoke-Checked 'This needs the tar.exe of Windows 11 23H2 or later' $tar '-xf', $inner, '-C', 'python'
        }
        # Beside python.exe, they are found with no change to the PATH.
        Copy-Item python/Library/bin/*.dll python -Force

        Write-Host "Installing in $root..."
        if (Test-Path -LiteralPath $root) {
            try { [IO.Directory]::Move($root, $before) }
            catch { throw "Cannot replace $root; close what is running appliance, and try again" }
        }
        [IO.Directory]::Move((Join-Path $work 'python'), $root)
        $python = Join-Path $root 'python.exe'
        $pip = (Get-ChildItem -LiteralPath (Join-Path $root 'Lib/ensurepip/_bundled') -Filter 'pip-*.whl').FullName
        Invoke-Checked 'pip could not install the libraries; it follows PIP_INDEX_URL and https_proxy' $python @(
            '-I', "$pip/pip", 'install', '--quiet', '--no-input', '--no-user', '--no-cache-dir',
            '--disable-pip-version-check', '--no-warn-script-location',
            '--require-hashes', '--only-binary', ':all:', '--requirement', 'requirements.txt'
        )
        # A folder of its own, so that this Python stays off the PATH.
        $null = New-Item -ItemType Directory $bin
        Copy-Item -LiteralPath (Join-Path $root 'Scripts/appliance.exe') $bin
        Set-Content -LiteralPath $mark $bundleSha256
    }

    if (-not (Test-Path -LiteralPath $mark) -or (Get-Content -LiteralPath $mark) -ne $bundleSha256) {
        $work = (New-Item -ItemType Directory "$root.$([IO.Path]::GetRandomFileName())").FullName
        $before = Join-Path $work 'before'
        Push-Location -LiteralPath $work
        try { Install-Client }
        finally {
            Pop-Location
            if ((Test-Path -LiteralPath $before) -and -not (Test-Path -LiteralPath $mark)) {
                if (Test-Path -LiteralPath $root) { Remove-Item -LiteralPath $root -Recurse -Force }
                [IO.Directory]::Move($before, $root)
            }
            Remove-Item -LiteralPath $work -Recurse -Force
        }
    }

    if ($env:PATH.Split([IO.Path]::PathSeparator) -notcontains $bin) {
        # Through the registry, which keeps entries such as %USERPROFILE% unexpanded.
        $saved = (Get-Item HKCU:\Environment).GetValue('Path', '', 'DoNotExpandEnvironmentNames')
        if ($saved.Split(';') -notcontains $bin) {
            Set-ItemProperty HKCU:\Environment Path "$bin;$saved".TrimEnd(';') -Type ExpandString
            # Removing a variable is how PowerShell tells Explorer to read them all again.
            [Environment]::SetEnvironmentVariable('APPLIANCE_INSTALLING', [NullString]::Value, 'User')
        }
        $env:PATH = "$bin;$env:PATH"
    }
    Write-Host "Installed $(Join-Path $bin 'appliance.exe'). Next:`n`n    appliance login $origin"
}
