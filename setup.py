"""Installs the start-up hook. All metadata is in pyproject.toml."""

from setuptools import Distribution, setup  # isort: skip  (provides distutils, so it comes first)

from distutils.command.install_data import install_data


class InstallIntoSitePackages(install_data):
    """Python reads .start files only in site-packages, where data files do not go by default.

    Unlike the build commands, this one also runs for an editable install.
    """

    def finalize_options(self) -> None:
        self.set_undefined_options("install", ("install_lib", "install_dir"))
        super().finalize_options()


class DistributionWithData(Distribution):
    def has_data(self) -> bool:
        """An editable install calls this method, which setuptools does not define."""
        return True


setup(
    distclass=DistributionWithData,
    data_files=[("", ["vmt_fairseq/compat/vmt_fairseq.start"])],
    cmdclass={"install_data": InstallIntoSitePackages},
)
